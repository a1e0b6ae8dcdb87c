"""Everything that a model is told. The wording lives in the template files beside this one."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Template
from typing import Literal, NamedTuple

from legionpy._prompts.examples import Examples, examples_of, exchanges_in
from legionpy._tools import HOW_TO_READ, Offering, Operation
from legionpy_sandbox.modules import SAFE_MODULES

_MOST_NAMES = 30  # a model that copes with more tools than this needs no reminder


class FolderInfo(NamedTuple):
    """Of the working folder."""

    is_writable: bool
    mounts: tuple[str, ...]
    reaches_user: bool = True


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


def system_prompt(
    offering: Offering,
    *,
    base: str | None,
    examples: Sequence[tuple[str, str]],
    instructions: str,
    tool_docs: Literal["inline", "on_demand"],
    schema: str,
    folder: FolderInfo,
) -> str:
    """Nothing in it varies from one request to the next, so that providers can cache it."""
    by_code = offering.info.calls == "code"
    tools = _tools_section(offering, tool_docs)
    if base is None and by_code:
        rules = _template("code").substitute(sandbox=_sandbox(offering, folder))
        passage = _default_examples(offering, tool_docs).passage
        base = paragraphs(rules, f"{notice('examples')}\n{passage}" if offering.tools else passage)
    elif base is None:
        base = _template("tools").substitute()
    return paragraphs(
        base,
        tools,
        _call_names(offering) if by_code and tool_docs == "inline" else "",
        _own_examples(offering, examples).passage if examples else "",
        instructions,
        schema and notice("answer_by_code" if by_code else "answer_by_text", schema=schema),
    )


def worked_examples(
    offering: Offering, tool_docs: Literal["inline", "on_demand"], own: Sequence[tuple[str, str]]
) -> tuple[Examples, Examples]:
    """Those that its system prompt may have, for a model that learns better from turns."""
    return _default_examples(offering, tool_docs), _own_examples(offering, own)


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


def _sandbox(offering: Offering, folder: FolderInfo) -> str:
    libraries = [name for name in offering.info.allowed_modules if name not in SAFE_MODULES]
    return _template("sandbox").substitute(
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
