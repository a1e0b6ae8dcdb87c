"""Models: the protocol, an adapter for each API, and the names that choose one."""

from legionpy._models.protocol import Model

__all__ = ["resolve"]

# The adapters are imported on first use, since much code needs only the protocol.


def resolve(spec: str | Model | None) -> Model:
    """The model for an agent. None means the provider whose key is set, else the local model."""
    from legionpy._models import specs

    return specs.resolve(spec)
