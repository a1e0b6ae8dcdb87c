"""The host side of a sandbox: its worker, replay, and the public `Sandbox`."""
