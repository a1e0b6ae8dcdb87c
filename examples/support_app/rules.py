"""What each role may do."""

import orders

from legionpy import Denied, Hook, Pending, ToolCall, current_call
from legionpy.agui import User

REFUND_LIMITS = {"personal": 100, "business": 500}


class RefundLimit(Hook):
    """It also sees a person's edit, so nobody can approve their way past it."""

    def before_call(self, call: ToolCall) -> None:
        if call.name != "orders.refund":
            return
        caller = current_call()
        role = caller.context("role", str)
        totals = {order.id: order.total for order in orders.mine(caller.context("customer_id"))}
        amount = call.arguments.get("amount") or totals.get(call.arguments["order_id"], 0)
        if amount > REFUND_LIMITS[role]:
            raise Denied(f"A {role} account can be refunded at most {REFUND_LIMITS[role]} here.")


def may_decide(user: User, call: Pending) -> bool:
    """A business confirms its own refunds, and may change them first. Others wait for staff."""
    return call.kind == "question" or user.context["role"] == "business"
