"""Models: the protocol, an adapter for each API, and the names that choose one."""
