"""`legionpy doctor`."""

import platform
import re
import sys
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

import click

from legionpy._base.errors import LegionError
from legionpy._base.json import to_json
from legionpy._base.terminal import clean, reserved_stdout
from legionpy._cli.errors import Exit
from legionpy._cli.options import Invocation, config_options, json_option, tool_options

_WALLS = {
    "process": "snippets run in a process of their own",
    "policy": "the language policy checks them",
    "landlock": "the kernel lets them use only Python, libraries, their folder and mounts",
    "seccomp": "the kernel refuses sockets, processes and signals",
    "memory_limit": "their memory is capped",
}
_COLORS = {"yes": "green", "no": "yellow", "error": "red"}


@dataclass
class Check:
    name: str
    state: str  # a key of _COLORS
    detail: str


@click.command()
@config_options
@tool_options
@json_option
def command(setup: Invocation, as_json: bool) -> None:
    """Check the sandbox's walls, the settings, model keys and extras.

    It starts a sandbox and imports the tools, but calls no model. The exit code is 1 if something
    is broken. A missing wall counts as that only with --require-jail.
    """
    with reserved_stdout() as stdout:
        sections = {
            "sandbox": _sandbox(setup),
            "settings": _settings(setup),
            "models": _models(),
            "extras": _extras(),
        }
        if as_json:
            print(to_json({k: [*map(asdict, v)] for k, v in sections.items()}), file=stdout)
        else:
            click.echo(_text(sections), file=stdout)
    broken = any(check.state == "error" for checks in sections.values() for check in checks)
    sys.exit(Exit.FAILED if broken else Exit.DONE)


def _sandbox(setup: Invocation) -> list[Check]:
    from legionpy._engine.sandbox import Sandbox

    arguments: dict[str, Any]
    try:
        arguments = setup.arguments("launcher", "limits", "require_jail", "allow", "allow_unjailed")
    except LegionError:  # reported under settings; the walls are still worth knowing
        arguments = {"require_jail": setup.overrides.get("require_jail", False)}
    try:
        with Sandbox(**arguments) as sandbox:
            step, isolation = sandbox.run("6 * 7"), sandbox.isolation
            wrote = sandbox.run("open('trial', 'w').close()").files
    except LegionError as error:
        return [Check("starts", "error", str(error))]
    if step.value != 42:
        return [Check("starts", "error", f"a trial snippet gave {step.error or step.text}")]
    walls = [Check(n, "yes" if getattr(isolation, n) else "no", what) for n, what in _WALLS.items()]
    verdict = "every wall stands" if isolation.full else " ".join(isolation.missing)
    if wrote:
        files = Check("files", "yes", "they can write in a folder of their own")
    else:
        files = Check("files", "no", " ".join(isolation.missing) or "disk_mb is 0")
    return [*walls, files, Check("full", "yes" if isolation.full else "no", verdict)]


def _settings(setup: Invocation) -> list[Check]:
    try:
        checks = [Check("file", "yes" if setup.path else "no", str(setup.path or "none found"))]
        # No model and no store: a check needs no key, and creates no database.
        for name, agent in setup.agents(model=None, store=None).items():
            with agent:
                listed = ", ".join(tool.name for tool in agent.tools)
            checks.append(Check(name, "yes", f"tools: {listed or 'none'}"))
    except LegionError as error:
        return [Check("file", "error", str(error))]
    return checks if setup.path or setup.overrides else checks[:1]


def _models() -> list[Check]:
    from legionpy._models.specs import default_spec, provider_keys

    checks = [Check(name, "yes" if found else "no", key) for name, key, found in provider_keys()]
    spec, why = default_spec()
    return [*checks, Check("default", "yes", f"{spec}, since {why}")]


def _extras() -> list[Check]:
    extras: dict[str, list[str]] = {}
    for requirement in metadata.requires("legionpy") or ():
        # One with a further condition, such as a platform, may rightly be absent.
        if found := re.fullmatch(r"""([\w.-]+)[^;]*; *extra == ["']([\w.-]+)["']""", requirement):
            extras.setdefault(found[2], []).append(found[1])
    return [_extra(name, packages) for name, packages in extras.items()]


def _extra(name: str, packages: list[str]) -> Check:
    if missing := [p for p in packages if not any(metadata.distributions(name=p))]:
        fix = f'pip install ".[{name}]" (in the legionpy checkout)'
        return Check(name, "no", f"lacks {', '.join(missing)}: {fix}")
    return Check(name, "yes", f"{packages[0]} {metadata.version(packages[0])}")


def _text(sections: dict[str, list[Check]]) -> str:
    python = f"Python {platform.python_version()}, {platform.system()} {platform.release()}"
    lines = [f"legionpy {metadata.version('legionpy')}, {python} {platform.machine()}"]
    for title, checks in sections.items():
        lines += ["", click.style(title.capitalize(), bold=True)]
        for check in checks:
            state = click.style(f"{check.state:<5}", fg=_COLORS[check.state])
            lines.append(f"  {state} {clean(check.name):<13} {clean(check.detail)}")
    return "\n".join(lines)
