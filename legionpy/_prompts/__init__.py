"""Everything that a model is told. The wording lives in the template files beside this one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import Template
from typing import Literal, NamedTuple

from legionpy._base.limits import Limits
from legionpy._models.protocol import ToolSchema
from legionpy._prompts.examples import Examples, examples_of, exchanges_in
from legionpy._tools import HOW_TO_READ, Offering, Operation
from legionpy_sandbox.modules import SAFE_MODULES

_MOST_NAMES = 30  # a model that copes with more tools than this needs no reminder
_DRAWING = frozenset({"matplotlib", "seaborn", "plotly", "altair"})
CODE_TOOL = "run_python"  # OpenAI keeps the name "python" for its own tool


class FolderInfo(NamedTuple):
    """Of the working folder."""

    is_writable: bool
    mounts: tuple[str, ...]
    reaches_user: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Brief:
    """What an agent's system prompt says, besides its tools."""

    base: str | None  # the user's own, in place of our rules
    worked_examples: bool
    examples: Sequence[tuple[str, str]]
    instructions: str
    tool_docs: Literal["inline", "on_demand"]
    by_call: bool
    variables: Literal["conversation", "turn", "step"]
    schema: str
    is_typed: bool  # prose can't be the answer
    folder: FolderInfo
    show_images: bool
    max_steps: int
    limits: Limits
    output_chars: int


@cache
def _template(name: str) -> Template:
    return Template(Path(__file__).with_name(f"{name}.md").read_text("utf-8").strip())


@cache
def _notices() -> dict[str, Template]:
    import tomllib

    table = tomllib.loads(Path(__file__).with_name("notices.toml").read_text("utf-8"))
    return {name: Template(text) for name, text in table.items()}


def notice(name: str, /, **values: object) -> str:
    return _notices()[name].substitute(values)


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(part.strip() for part in parts if part and not part.isspace())


def system_prompt(offering: Offering, brief: Brief) -> str:
    """Nothing in it varies from one request to the next, so that providers can cache it."""
    by_code, schema = offering.info.calls == "code", brief.schema
    own = _own_examples(offering, brief.examples).passage if brief.examples else ""
    is_inline = brief.tool_docs == "inline"
    return paragraphs(
        _rules(offering, brief) if brief.base is None else brief.base,
        _tools_section(offering, brief.tool_docs),
        _call_names(offering) if by_code and is_inline else "",
        notice("blocks_for_calls", tool=CODE_TOOL) if own and by_code and brief.by_call else "",
        own,
        brief.instructions,
        schema and notice("answer_by_code" if by_code else "answer_by_text", schema=schema),
    )


def examples_in_prompt(offering: Offering, brief: Brief) -> tuple[Examples, ...]:
    """Those that its system prompt may have, for a model that learns better from turns."""
    ours = [_default_examples(offering, brief.tool_docs)] if brief.worked_examples else []
    return *ours, _own_examples(offering, brief.examples)


def code_tool() -> ToolSchema:
    parameters = {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    }
    return ToolSchema(CODE_TOOL, notice("code_tool"), parameters)


def _rules(offering: Offering, brief: Brief) -> str:
    if offering.info.calls != "code":
        return _template("tools").substitute()
    if brief.worked_examples:
        rules = _template("code_with_examples").substitute(sandbox=_sandbox(offering, brief.folder))
        passage = _default_examples(offering, brief.tool_docs).passage
        return paragraphs(rules, f"{notice('examples')}\n{passage}" if offering.tools else passage)
    limits = brief.limits
    sandbox = _sandbox(offering, brief.folder, mentions_tools=bool(offering.tools))
    return _template("code").substitute(
        how=notice("by_call", tool=CODE_TOOL) if brief.by_call else notice("by_block"),
        variables=notice(f"variables_{brief.variables}"),
        finish=notice("finish_typed" if brief.is_typed else "finish_freely"),
        sandbox=" ".join([sandbox, *_details(offering, brief)]),
        steps=brief.max_steps,
        limits=notice(
            "step_limits",
            seconds=f"{limits.seconds:g}",
            memory=f"{limits.memory_mb:,}",
            calls=f"{limits.tool_calls:,}",
            chars=f"{brief.output_chars:,}",
        ),
    )


def _details(offering: Offering, brief: Brief) -> list[str]:
    draws = any(name.partition(".")[0] in _DRAWING for name in offering.info.allowed_modules)
    applies = {
        "relative_paths": brief.folder.is_writable,
        "figures": draws,
        "figures_seen": draws and brief.show_images,
        "tools_imports": bool(offering.tools),
    }
    return [notice(name) for name in applies if applies[name]]


def repl_description(offering: Offering, folder: FolderInfo) -> str:
    """For a model in someone else's loop."""
    rules = _template("repl").substitute(sandbox=_sandbox(offering, folder))
    return paragraphs(rules, _tools_section(offering, "inline"))


def _default_examples(offering: Offering, tool_docs: Literal["inline", "on_demand"]) -> Examples:
    """A small model imitates them, so they show tools the way that its own are shown."""
    if not offering.tools:
        names = ["plain_examples"]
    elif tool_docs == "on_demand":
        names = ["help_example"]
    elif any(each.name == "page" for call in _functions(offering) for each in call.parameters):
        names = ["examples", "paging_example"]
    else:
        names = ["examples"]
    texts = (_template(name).substitute(how=HOW_TO_READ) for name in names)
    return examples_of([each for text in texts for each in exchanges_in(text)])


def _own_examples(offering: Offering, examples: Sequence[tuple[str, str]]) -> Examples:
    as_reply = _as_reply if offering.info.calls == "code" else str.strip
    return examples_of([(task.strip(), as_reply(text)) for task, text in examples])


def _functions(offering: Offering) -> list[Operation]:
    operations = (each for tool in offering.toolset for each in tool.operations.values())
    return [each for each in operations if each.kind == "function"]


def _sandbox(offering: Offering, folder: FolderInfo, *, mentions_tools: bool = True) -> str:
    libraries = [name for name in offering.info.allowed_modules if name not in SAFE_MODULES]
    return _template("sandbox").substitute(
        tools=notice("tools_imported") if mentions_tools else "",
        libraries=f", and also {', '.join(libraries)}" if libraries else "",
        files=_folder(offering, folder),
    )


def _folder(offering: Offering, folder: FolderInfo) -> str:
    if not (folder.is_writable or folder.mounts):
        return notice("no_folder")
    writable = "folder" if folder.reaches_user else "private_folder"
    parts = [notice(writable if folder.is_writable else "only_mounts")]
    if mounts := folder.mounts:
        parts.append(notice("mounts", names=", ".join(f"{name}/" for name in mounts)))
    parts += [notice("other_folder", tool=name) for name in _folder_tools(offering)]
    return " ".join(parts)


def _folder_tools(offering: Offering) -> list[str]:
    """The tools, such as `Files`, whose files a model could take for the working folder's."""
    marked = (
        each for each in offering.toolset if hasattr(type(each.target), "__legionpy_folder__")
    )
    return [each.name for each in marked]


def _tools_section(offering: Offering, tool_docs: Literal["inline", "on_demand"]) -> str:
    docs = offering.docs(tool_docs)
    return docs and f"## Your tools\n\n{docs}"


def _call_names(offering: Offering) -> str:
    """Source shows `orders`, not `shop.orders`, and a small model copies what it saw last."""
    names = [each.name for each in _functions(offering)]
    return notice("call_names", names=", ".join(names)) if 0 < len(names) <= _MOST_NAMES else ""


def _as_reply(example: str) -> str:
    return example.strip() if "```" in example else f"```python\n{example.strip()}\n```"
