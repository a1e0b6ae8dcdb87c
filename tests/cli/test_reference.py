"""docs/cli.md ends with the commands' own help. Run this file to write that part again."""

from pathlib import Path

import click

from legionpy._cli import cli
from legionpy._cli.errors import Exit

PAGE = Path(__file__).parents[2] / "docs/cli.md"
MARK = "<!-- The rest is generated: python tests/cli/test_reference.py -->\n"


def sections(command, context, explained):
    """An option is explained under the first command that has it, and only named after that."""
    formatter = click.HelpFormatter(width=98)
    command.format_usage(context, formatter)
    command.format_help_text(context, formatter)
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    options = dict.fromkeys(record for record in records if record[0].startswith("-"))
    if new := [option for option in options if option not in explained]:
        with formatter.section("Options"):
            formatter.write_dl(new)
    if known := [
        name.split(", ")[-1].split()[0] for name, help in options if (name, help) not in new
    ]:
        with formatter.section("Also, as above"):
            formatter.write_text(" ".join(known))
    explained.update(new)
    yield f"\n### {context.command_path}\n\n```text\n{formatter.getvalue()}```\n"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        child = command.get_command(context, name)
        yield from sections(child, click.Context(child, context, name), explained)


def fresh_page():
    written = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    context = click.Context(cli, None, "legionpy", **cli.context_settings)
    return written + MARK + "".join(sections(cli, context, set()))


def test_the_reference_is_the_current_help():
    assert PAGE.read_text(encoding="utf-8") == fresh_page(), "python tests/cli/test_reference.py"


def test_every_exit_code_is_documented():
    assert [
        code for code in Exit if f"\n| {code:d} |" not in PAGE.read_text(encoding="utf-8")
    ] == []


if __name__ == "__main__":
    PAGE.write_text(fresh_page(), encoding="utf-8")
