"""A request and its failure, on their way between a client and a worker."""

from collections.abc import Mapping
from typing import Any, NoReturn

from legionpy._agent.choices import find_type
from legionpy._agent.output import AnswerType
from legionpy._agent.request import TurnRequest, new_turn
from legionpy._agent.setup import Setup
from legionpy._base import errors as _errors
from legionpy._base.content import Content
from legionpy._base.errors import ConfigError, LegionError, RateLimitError
from legionpy._base.files import content_of, file_of
from legionpy._base.text import storable
from legionpy._engine.given_files import read_files
from legionpy._engine.inputs import encode_inputs
from legionpy._journal.contents import Stored
from legionpy._journal.entries import FileVersion, OutputChoice
from legionpy._store.decisions import StoredError
from legionpy._store.protocol import ContentStore
from legionpy._temporal.inbox import Submission
from legionpy_sandbox import wire

_STAYS_HERE = {
    "context": "Pass identity=, and give the Agent context_for= to rebuild the context from it.",
    "tools": "Give the tools to the Agent.",
    "components": "Give their tools to the Agent, and put their text in the task.",
}


def pack(
    setup: Setup, task: str, key: str, identity: str | None, options: Mapping[str, Any]
) -> tuple[Submission, list[Content]]:
    """Refuses here what a worker would refuse later. The contents go to the store first."""
    for name, advice in _STAYS_HERE.items():
        if options.get(name) is not None:
            raise ConfigError(f"{name}= can't be sent to a worker. {advice}")
    request = new_turn(task, options, key)
    assert request.key
    instructions, model, output = _settings_of(request, setup)
    setup.check_inputs(request.inputs)
    offering = (
        setup.offer(setup.tools.exclude(request.without)) if request.without else setup.offering
    )
    inputs, _ = encode_inputs(request.inputs, None, offering, setup.sandbox)
    if inputs:
        _unpack_inputs(inputs)
    files = read_files(request.files, {}, setup.sandbox.limits, setup.sandbox.mounts)
    contents = [content_of(file) for file in files]
    message = Submission(
        request.key,
        request.task,
        setup.name,
        identity,
        inputs,
        request.images,
        request.without,
        request.budget,
        tuple(FileVersion(file.name, content_of(file).hash, file.size) for file in files),
        instructions=instructions,
        model=model,
        output=output,
        untrusted=request.untrusted,
    )
    return message, contents


def _settings_of(
    request: TurnRequest, setup: Setup
) -> tuple[str | None, str | None, OutputChoice | None]:
    instructions, model, output = request.instructions, request.model, request.output
    if not isinstance(instructions, str | None):
        raise ConfigError(
            "A function for instructions= can't be sent to a worker. Pass text, or give the "
            "function to the Agent."
        )
    if not isinstance(model, str | None):
        if not setup.has_model(model):
            raise ConfigError(
                'A model object can\'t be sent to a worker. Pass model="PROVIDER:NAME", which the '
                "worker builds with its own keys."
            )
        model = None
    if output and not output.choice.recipe:
        raise ConfigError(
            f"output={output.name} can't be sent to a worker, which finds a type by its name. "
            "Use a class from the top level of a module, and put any constraints in its fields."
        )
    return instructions, model, output.choice if output else None


def _type_of(output: OutputChoice, setup: Setup) -> AnswerType:
    if (found := find_type(output, None, setup.answer_type)) is None:
        raise ConfigError(
            f"The worker doesn't have the type of output={output.name}, or has another version of "
            "it. Define it in a module that the worker's agent imports, and deploy both alike."
        )
    return found


def unpack(message: Submission, store: ContentStore, setup: Setup) -> TurnRequest:
    return TurnRequest(
        task=message.task,
        key=message.key,
        inputs=_unpack_inputs(message.inputs) if message.inputs else None,
        images=message.images,
        without=message.without,
        untrusted=message.untrusted,
        budget=message.budget,
        files=tuple(file_of(f.name, Stored(store, f.hash, f.size)) for f in message.files),
        instructions=message.instructions,
        model=message.model,
        output=_type_of(message.output, setup) if message.output else None,
    )


def _unpack_inputs(data: bytes) -> Any:
    """Records stay in their wire form, since a worker may not have their classes."""
    handles = []

    def keep(carrier: wire.Carrier) -> wire.Carrier:
        if isinstance(carrier, wire.Handle):
            handles.append(carrier.key)
        return carrier

    inputs = wire.decode(data, keep)
    if handles:
        raise ConfigError(
            f"The inputs hold a {handles[0]}, which lives in this process and can't be sent to a "
            "worker. Pass its id, and let a tool look it up."
        )
    return inputs


def failure_of(error: BaseException) -> StoredError:
    if isinstance(error, LegionError):
        retry_after = error.retry_after if isinstance(error, RateLimitError) else None
        return StoredError(type(error).__name__, storable(str(error)), retry_after)
    # Only our own errors are known to hold no key and no context.
    kind = type(error).__name__
    return StoredError(
        "LegionError", f"The turn failed with {kind}. The worker's log has the details."
    )


def raise_failure(failure: StoredError) -> NoReturn:
    kind = getattr(_errors, failure.kind, None)
    if kind is RateLimitError:
        raise RateLimitError(failure.message, failure.retry_after)
    is_ours = isinstance(kind, type) and issubclass(kind, LegionError)
    raise kind(failure.message) if kind and is_ours else LegionError(failure.message)
