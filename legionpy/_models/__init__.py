"""Models: the protocol, an adapter for each API, and the names that choose one."""

from legionpy._base.errors import ConfigError
from legionpy._models.protocol import Model

__all__ = ["resolve"]


def resolve(spec: str | Model | None) -> Model:
    """The model for an agent. None means the provider whose key is set, else the local model."""
    if spec is None or isinstance(spec, str):
        # The adapters are imported on first use, since much code needs only the protocol.
        from legionpy._models.specs import default_spec, model

        return model(default_spec()[0] if spec is None else spec)
    if isinstance(spec, type) or not isinstance(spec, Model):
        what = f"the class {spec.__name__}" if isinstance(spec, type) else type(spec).__name__
        raise ConfigError(
            f'A model is a string such as "openai:gpt-6-luna", or an object with `name` and '
            f"`async def complete(request)`, not {what}. To use a client of a provider's SDK: "
            'legionpy.models.model("openai:NAME", client=client).'
        )
    return spec
