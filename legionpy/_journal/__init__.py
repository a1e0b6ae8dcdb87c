"""The append-only log of a conversation, and the records folded from it."""
