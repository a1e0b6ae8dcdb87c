"""python -m benchmarks.evaluation --help"""

import os
from pathlib import Path

import click

from legionpy import models

from . import harness
from .attempt import Setup
from .tasks import HALVES


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", help="local, local:NAME, or a model's name at the endpoint.")
@click.option("--base-url", envvar="OPENAI_BASE_URL", help="A Chat Completions endpoint.")
@click.option("--contestant", "contestants", multiple=True, type=click.Choice(harness.CONTESTANTS))
@click.option("--half", type=click.Choice(list(HALVES)), default="set-aside", show_default=True)
@click.option("--only", multiple=True, help="Only tasks whose id starts with this.")
@click.option("--max-steps", default=5, show_default=True)
@click.option("--max-tokens", default=320, show_default=True, help="The cap on one reply.")
@click.option("--default-temperature", is_flag=True, help="For models that refuse 0.")
@click.option("--jobs", default=1, show_default=True, help="Tasks attempted at once.")
def main(folder, model, base_url, contestants, half, only, default_temperature, jobs, **caps):
    """Attempt the tasks that FOLDER has no result for, and print the table.

    Without --model, only print the table.
    """
    paths = {name: folder / f"{half}-{name}.jsonl" for name in contestants or harness.CONTESTANTS}
    tasks = [task for task in HALVES[half] if task.id.startswith(only or "")]
    if model:
        api_key = os.environ.get("OPENAI_API_KEY", "no-key")
        if model.partition(":")[0] == "local":
            # Served over loopback, so that all contestants reach the same engine in the same way.
            local = models.model(model)
            base_url, api_key = local.endpoint()
        setup = Setup(
            model, base_url, api_key, temperature=None if default_temperature else 0, **caps
        )
        try:
            for name, path in paths.items():
                for row in harness.run(name, tasks, setup, path, jobs):
                    verdict = "solved" if row["solved"] else "failed"
                    click.echo(f"{name} {row['task']}: {verdict}", err=True)
        except (RuntimeError, ValueError) as error:
            raise click.ClickException(str(error)) from error
    click.echo(harness.report({name: harness.read(path) for name, path in paths.items()}))


if __name__ == "__main__":
    main()
