"""python -m benchmarks.evaluation --help"""

import os
from dataclasses import replace
from pathlib import Path

import click

from legionpy import LegionError

from . import harness
from .attempt import Setup
from .tasks import HALVES


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", help="local, local:NAME, or a model's name at the endpoint.")
@click.option("--base-url", envvar="OPENAI_BASE_URL", help="A Chat Completions endpoint.")
@click.option("--contestant", "contestants", multiple=True, type=click.Choice(harness.CONTESTANTS))
@click.option("--half", type=click.Choice(list(HALVES)), default="set-aside")
@click.option("--only", multiple=True, help="Only tasks whose id starts with this.")
@click.option("--first", type=click.IntRange(1), help="Only this many tasks, in the fixed order.")
@click.option("--shuffle", is_flag=True, help="Don't keep the tasks of one tool set together.")
@click.option("--max-steps", default=5)
@click.option("--max-tokens", default=320, help="The cap on one reply.")
@click.option("--context-window", default=8192)
@click.option("--threads", type=int, help="For a local model.")
@click.option("--default-temperature", is_flag=True, help="For models that refuse 0.")
def main(folder, model, contestants, half, only, first, shuffle, default_temperature, **settings):
    """Attempt the tasks that FOLDER has no result for, and print the table.

    Without --model, only print the table.
    """
    paths = {name: folder / f"{half}-{name}.jsonl" for name in contestants or harness.CONTESTANTS}
    tasks = [task for task in HALVES[half] if task.id.startswith(only or "")]
    if not tasks:
        raise click.UsageError(f"No task of the {half} half starts with {' or '.join(only)}.")
    if model:
        setup = Setup(
            model,
            api_key=os.environ.get("OPENAI_API_KEY", "no-key"),
            temperature=None if default_temperature else 0,
            **settings,
        )
        try:
            _attempt_all(harness.in_order(tasks, shuffle)[:first], setup, paths)
        except (LegionError, harness.Stopped) as error:
            raise click.ClickException(str(error)) from error
    click.echo(harness.report({name: harness.read(path) for name, path in paths.items()}))


def _attempt_all(tasks, setup, paths):
    if setup.is_local:
        # Held for the whole run, so that one engine serves everybody. smolagents uses its port.
        local = setup.connect()
        base_url, api_key = local.endpoint()
        setup = replace(setup, base_url=base_url, api_key=api_key)
    for name, path in paths.items():
        for row in harness.run(name, tasks, setup, path):
            verdict = "solved" if row["solved"] else f"failed {row['error']}".strip()
            click.echo(f"{name} {row['task']} ({row['seconds']:.0f} s): {verdict}", err=True)


if __name__ == "__main__":
    main()
