"""Turns on Temporal workers.

A client puts a message, a decision or a cancellation in the store's inbox, and signals the
conversation's workflow with the message's id. The workflow keeps the order, and runs one activity
until that message's turn is over. The activity reads what to do from the inbox and the journal, so
it can be repeated at any point.
"""

from importlib.util import find_spec

from legionpy._base.errors import missing_extra

if find_spec("temporalio") is None:
    raise missing_extra("temporal", "Running turns on Temporal")
