"""All that the requests to one app share."""

from legionpy._agent.agent import Agent
from legionpy._agent.turns import Turns
from legionpy._agui.answers import Answers
from legionpy._agui.background import Background
from legionpy._agui.files import Links
from legionpy._agui.history import Receipts
from legionpy._agui.messages import View
from legionpy._agui.threads import Threads
from legionpy._agui.users import MayDecide
from legionpy._engine.hooks import overriding


class Service:
    def __init__(self, agent: Agent, may_decide: MayDecide | None, show_steps: bool) -> None:
        self.may_decide, self.show_steps = may_decide, show_steps
        self.threads = Threads(agent)
        self.setup = self.threads.registry.setup
        self.background = Background(self.threads.registry)
        self.receipts = Receipts()
        self.answers = Answers()

    def view(self, turns: Turns, links: Links) -> View:
        takes_prose = self.setup.answer_type.takes_prose
        is_checked = overriding(self.setup.sandbox.hooks, "before_answer")
        streams = takes_prose and not is_checked
        return View(turns, links, self.answers, self.show_steps, takes_prose, streams)
