from urllib.parse import urlsplit

import httpx2
import pytest


@pytest.fixture(scope="module")
def stranger():
    with httpx2.Client(trust_env=False, verify=False) as client:
        yield client


ROUTES = "/waiting/decided/conversation/calls/prompt/text/image/file/picture/table/act"


@pytest.mark.parametrize("page", ROUTES.split("/"))
def test_every_route_needs_the_token(visitor, stranger, page):
    for headers in ({}, {"Cookie": "legionpy=wrong"}, {"Cookie": "legionpy="}):
        for method in ("GET", "POST"):
            headers["Origin"] = visitor.origin
            response = stranger.request(method, visitor.home + page, headers=headers)
            assert response.status_code == 403
            assert "Open the link" in response.text


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=%FF%C3%A9"])
def test_a_wrong_token_gets_no_cookie_and_no_word_of_the_path(visitor, stranger, query):
    response = stranger.get(f"{visitor.origin}/{query}")
    assert response.status_code == 403
    assert "set-cookie" not in response.headers
    assert urlsplit(visitor.home).path.strip("/") not in response.text


def test_the_cookie_is_kept_from_scripts_and_from_other_local_servers(visitor):
    cookie = visitor.http.get(visitor.url).headers["set-cookie"]
    path = urlsplit(visitor.home).path.rstrip("/")
    assert len(path) > 10
    assert {"HttpOnly", "SameSite=lax", f"Path={path}"} <= set(cookie.split("; "))
    assert "token" not in visitor.home


def test_the_link_can_name_a_conversation(visitor):
    location = visitor.http.get(f"{visitor.url}&id=a/b").headers["location"]
    assert visitor.origin + location == visitor.home + "conversation?id=a%2Fb"


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9", 200), ("other.invalid", 403), ("127.0.0.1.other.invalid", 403)],
)
def test_only_a_loopback_host_header_is_answered(visitor, host, status):
    assert visitor.get("", {"Host": host}).status_code == status


@pytest.mark.parametrize("origin", [None, "null", "http://other.invalid", "http://127.0.0.1:9"])
def test_a_form_from_elsewhere_does_nothing_even_with_the_cookie(visitor, agent, origin):
    fields = {"verb": "start", "agent": "agent", "key": "k", "text": "forged-form"}
    headers = {"Origin": origin} if origin else {}
    refused = visitor.http.post(visitor.home + "act", data=fields, headers=headers)
    assert refused.status_code == 403 and "come from the page itself" in refused.text
    assert visitor.get("act", **fields).status_code == 405
    assert agent.store.find(search="forged-form") == []


def test_pages_and_refusals_carry_the_policy(visitor, stranger):
    for response in (visitor.get(), visitor.get("nowhere"), stranger.get(visitor.home)):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["x-content-type-options"] == "nosniff"
