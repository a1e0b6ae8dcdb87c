"""Real SDKs' ready clients as tools, against loopback mocks."""

import pytest

from legionpy import tool
from support.services import keep_sdks_at_home, redis_port, serving

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
KEY = "dummy-key-0000"


@pytest.fixture
def server(monkeypatch):
    keep_sdks_at_home(monkeypatch)
    with serving() as running:
        yield running


def test_github(server, sandbox):
    from github import Auth, Github

    hub = Github(auth=Auth.Token(KEY), base_url=server.url, seconds_between_requests=0)
    box = sandbox(tool(hub, name="hub", only=["get_repo", "Repository.get_issues"]))
    code = (
        "repo = hub.get_repo('ann/tools')\nrepo.owner.login, [i.title for i in repo.get_issues()]"
    )
    assert box.value(code) == ("ann", ["A", "B"])
    code = "from github import GithubException\ntry:\n  hub.get_repo('a/b').name\n"
    assert box.value(code + "except GithubException as error:\n  n = error.status\nn") == 404
    server.requests.clear()
    for code in ("repo.delete()", "hub.get_user()", "hub.requester", "repo.requester.auth"):
        box.refuses(code, "rules leave it out|named like a credential")
    box.refuses("repo.requester.requestJsonAndCheck('DELETE', repo.url)", "rules leave it out")
    assert server.requests == []
    assert "def get_issues(" in box.printed("help(hub)") + box.printed("help(repo.get_issues)")


def test_stripe_with_dotted_names_in_its_rules(server, sandbox):
    import stripe

    client = stripe.StripeClient(KEY, base_addresses={"api": server.url})
    offered = tool(client, name="pay", needs_approval=["v1.refunds.create"])
    asked = []
    box = sandbox(offered, approver=lambda call: asked.append(call.name) or False)
    assert box.value("pay.v1.customers.list().data[0].email") == "ann@example.com"
    for path in ("v1.refunds", "refunds"):  # the second is a property that gives the same object
        assert "denied" in box.error(f"pay.{path}.create({{'charge': 'ch_1'}})")
    assert asked == ["pay.v1.refunds.create"] * 2
    # Met first through the property, it has no path that a rule lists.
    assert "leave it out" in sandbox(offered).error("pay.refunds.create({'charge': 'ch_1'})")
    assert server.requests == ["GET /v1/customers"]
    assert "refunds.create(" in box.printed("help('create a refund')")


@pytest.mark.parametrize("kind", ["OpenAI", "AsyncOpenAI"])
def test_openai(server, sandbox, kind):
    import openai

    client = getattr(openai, kind)(api_key=KEY, base_url=f"{server.url}/v1")
    box = sandbox(tool(client, name="ai", exclude=["files.delete"]))
    code = "await ai.chat.completions.create(model='m', messages=[{'role': 'user', 'content': ''}])"
    assert box.value(f"({code}).choices[0].message.content") == "Hello"
    for path in ("files", "with_raw_response.files", "files.with_raw_response", "copy().files"):
        box.refuses(f"ai.{path}.delete('f1')", "rules leave it out")
    assert server.requests == ["POST /v1/chat/completions"]
    box.refuses("ai.api_key", "named like a credential")
    assert KEY not in box.printed("print(ai.default_headers, ai.base_url)")


def test_boto3(server, sandbox):
    import boto3

    s3 = boto3.client(
        "s3",
        endpoint_url=server.url,
        region_name="us-east-1",
        aws_access_key_id="dummy",
        aws_secret_access_key=KEY,
    )
    box = sandbox(tool(s3, name="s3", only=["list_buckets", "head_bucket", "get_object"]))
    assert box.value("s3.list_buckets()['Buckets'][0]['Name']") == "reports"
    code = "from botocore.exceptions import ClientError\ntry:\n  s3.head_bucket(Bucket='no')\n"
    code += "except ClientError as error:\n  code = error.response['Error']['Code']\ncode"
    assert box.value(code) == "404"
    assert box.value("s3.get_object(Bucket='reports', Key='a')['Body'].read()") == b"sums"
    box.refuses("s3.delete_bucket(Bucket='reports')", "rules leave it out")
    page = sandbox(tool(s3, name="s3")).printed("help(s3)")
    assert "delete_bucket" in page
    assert len(page) < 16_000


def test_redis(sandbox):
    import redis

    with redis_port() as port, redis.Redis("127.0.0.1", port, decode_responses=True) as client:
        rules = {"exclude": ["flushall"], "idempotent": ["Pipeline.incrby", "Pipeline.execute"]}
        box = sandbox(tool(client, name="cache", **rules))
        assert box.value("cache.set('n', 1), cache.pipeline().incrby('n').execute()") == (True, [2])
        for code in ("cache.flushall()", "cache.pipeline().flushall().execute()"):
            box.refuses(code, "rules leave it out")
        assert client.get("n") == "2"


@pytest.mark.parametrize("name", ["sympy", "sqlalchemy", "stripe"])
def test_help_on_a_large_package_is_a_map_that_leads_to_the_rest(name, sandbox):
    steps = {
        "sympy": [("sympy", "solvers"), ("sympy.solvers", "solveset"), ("sympy.Expr", "expand")],
        "sqlalchemy": [("sqlalchemy", "orm"), ("sqlalchemy.orm", "Session")],
        "stripe": [
            ("stripe", "Refund"),
            ("stripe.Refund", "create"),
            ("RefundCreateParams", "charge"),
        ],
    }
    box = sandbox(tool(__import__(name)))
    for topic, expected in steps[name]:
        page = box.printed(f"help({topic!r})")
        assert expected in page
        assert page.endswith("```\n")
        assert len(page) < 16_100


def test_a_client_that_is_called_and_holds_classes(sandbox):
    import pint

    units = pint.UnitRegistry()
    code = "str(units('3 kW') + units.Quantity(200, 'W'))"
    assert sandbox(tool(units, name="units")).value(code) == "3.2 kilowatt"
    box = sandbox(tool(units, name="units", exclude=["parse_expression"]))
    for code in ("units('3 kW')", "units.Quantity('3 kW')"):
        box.refuses(code, "is not callable|can't be created here")
