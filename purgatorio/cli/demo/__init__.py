"""`demo`: the engine at work on loopback."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import click

from purgatorio.cli import diagrams
from purgatorio.cli.trace import mermaid_switch, timeline_option


@click.command()
@click.option(
    "--data", type=Path, metavar="DIR", help="Where to mirror; by default a new directory."
)
@mermaid_switch
@timeline_option
def demo(data: Path | None, mermaid: bool, timeline: Path | None) -> None:
    """Watch the engine mirror from three awkward hosts. Needs no network."""
    from purgatorio.cli.demo.story import run_demo  # Tests and benchmarks import the host alone.

    if mermaid and timeline:
        raise click.UsageError("choose one of --mermaid and --timeline")
    if timeline:
        diagrams.check_writable(timeline)
    # Standard output is for the diagram alone, so that it can be saved or piped.
    say = partial(print, file=sys.stderr if mermaid else sys.stdout, flush=True)
    messages = run_demo(data or Path(tempfile.mkdtemp(prefix="purgatorio-demo-")), say)
    if mermaid:
        print(diagrams.mermaid([one for one in messages if one.identifier == "inferno"]))
    elif timeline:
        print(diagrams.write_timeline(messages, timeline), file=sys.stderr)
