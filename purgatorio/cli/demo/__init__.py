import tempfile
from functools import partial
from pathlib import Path

import click


@click.command()
@click.option(
    "--data", type=Path, metavar="DIR", help="Where to mirror; by default a new directory."
)
def demo(data: Path | None) -> None:
    """Watch the engine mirror from three awkward hosts. Needs no network."""
    from purgatorio.cli.demo.story import run_demo

    run_demo(data or Path(tempfile.mkdtemp(prefix="purgatorio-demo-")), partial(print, flush=True))
