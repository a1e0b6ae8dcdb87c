"""What runs inside the jail: it runs snippets and relays their tool calls.

A snippet may come to control all of it, so the kernel's promise rests on none of it. The way in is
`launch.child`, which calls `preload` before the walls are up, and `serve` behind them.
"""
