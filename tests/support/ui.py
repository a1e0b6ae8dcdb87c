"""The page on a loopback port, with an agent whose model writes whatever it is sent."""

import html
import re
import threading
import time
from contextlib import closing, contextmanager
from urllib.parse import parse_qs, urlsplit

import httpx2

from legionpy._ui.desk import LocalDesk
from legionpy._ui.server import Server
from legionpy.testing import ScriptedModel

from .scripts import py

HOSTILE = (
    '"></pre></textarea></title><script>document.title="run"</script>'
    "<img src=/planted onerror=alert(1)>[x](javascript:alert(1)) ![x](/planted)"
    "<a href=javascript:alert(1)>x</a>{{7*7}}\u202e\x1b[2J"
)


def obedient():
    """Writes the latest task that starts with "do " as code, and then says "Finished."."""

    def reply(request):
        last = request.messages[-1].text
        return py(last.removeprefix("do ")) if last.startswith("do ") else "Finished."

    return ScriptedModel(reply)


def until(condition, pause=0.04):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(pause)
    return result


def addresses(text, attribute="href"):
    return [html.unescape(found) for found in re.findall(f' {attribute}="([^"]*)"', text)]


def words(text):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", text)).split())


class Visitor:
    """A browser with no script."""

    def __init__(self, url):
        self.url = url
        self.origin = f"http://{urlsplit(url).netloc}"
        self.http = httpx2.Client(trust_env=False, verify=False, timeout=90)
        self.home = self.origin + self.http.get(url).headers["location"]

    def get(self, page="", headers=None, /, **query):
        return self.http.get(self.home + page, params=query or None, headers=headers)

    def page(self, id, **query):
        response = self.get("conversation", id=id, **query)
        assert response.status_code == 200, response.text
        return response.text

    def sees(self, id, text):
        return until(lambda: text in words(page := self.page(id)) and page)

    def press(self, page, verb, **fields):
        """Sends the first form with this verb, as it stands on the page."""
        action = next(a for a in addresses(page, "action") if f"verb={verb}" in a)
        key = re.search('name="key" value="([^"]*)"', page)
        fields = {"key": key[1] if key else "", **fields}
        return self.http.post(self.home + action, data=fields, headers={"Origin": self.origin})

    def start(self, text, agent="agent", **fields):
        response = self.press(self.get().text, "start", text=text, agent=agent, **fields)
        assert response.status_code == 303, words(response.text)
        return parse_qs(urlsplit(response.headers["location"]).query)["id"][0]

    def close(self):
        self.http.close()


@contextmanager
def served(store, *agents, desk=None):
    with closing(desk or LocalDesk({agent.name: agent for agent in agents})) as desk:
        server = Server(store, desk, port=0)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with closing(Visitor(server.url)) as visitor:
                yield visitor
        finally:
            server.stop()
            thread.join()
