"""The guard against injected instructions: a target has to come from somebody who is trusted.

`checks` is what the gate calls. It asks `evidence`, a view of the journal, who vouches for a
value. `whole` says when a text holds a value, and `echoes` when a result only gives one back.
"""
