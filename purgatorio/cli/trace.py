"""`trace`: following the messages of a running engine."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from purgatorio.admin.control import NoServer, ask_for_stream
from purgatorio.cli import diagrams
from purgatorio.cli.options import command, switch
from purgatorio.messages.reports import Traced
from purgatorio.settings import Settings
from purgatorio.text import printable

mermaid_switch = switch("--mermaid", help="At the end, print a Mermaid sequence diagram.")
timeline_option = click.option(
    "--timeline", type=Path, metavar="FILE", help="At the end, write a timeline for Perfetto."
)

_JSON_KEYS = ("at", "sender", "receiver", "name", "identifier", "domain")


@command()
@click.argument(
    "text",
    metavar="[TARGET]",
    required=False,
    help="An event id, an identifier, NPUB/IDENTIFIER or a domain; by default everything.",
)
@switch("--json", "as_json", help="Print a JSON object for each message.")
@mermaid_switch
@timeline_option
def trace(
    settings: Settings, text: str | None, as_json: bool, mermaid: bool, timeline: Path | None
) -> None:
    """Follow the messages between a running engine's actors, until Ctrl-C or until it stops."""
    if [as_json, mermaid, timeline is not None].count(True) > 1:
        raise click.UsageError("choose one of --json, --mermaid and --timeline")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stream = ask_for_stream(settings.data, "trace", Traced, text=text)
    with ExitStack() as stack:
        try:
            messages = stack.enter_context(stream)
        except NoServer as error:
            raise NoServer(f"{error}, and no mirror or import either: nothing to trace") from None
        if timeline:
            diagrams.check_writable(timeline)
        seen: list[Traced] = []
        has_printed = False
        try:
            with suppress(KeyboardInterrupt):
                print("Tracing; Ctrl-C ends it.", file=sys.stderr, flush=True)
                if mermaid:
                    _collect(filter(diagrams.is_drawn, messages), seen, diagrams.MAX_ARROWS)
                elif timeline:
                    _collect(messages, seen, diagrams.MAX_IN_TIMELINE)
                else:
                    for one in messages:
                        print(_json(one) if as_json else diagrams.line(one), flush=True)
                        has_printed = True
        finally:  # What came before a failure is still worth drawing.
            # Any text may become an identifier later, so a mistyped target cannot be refused.
            if text is not None and not (seen or has_printed):
                print(f"No message concerned {printable(text)}.", file=sys.stderr)
            if mermaid:
                print(diagrams.mermaid(seen))
            elif timeline:
                print(diagrams.write_timeline(seen, timeline), file=sys.stderr)


def _collect(messages: Iterator[Traced], seen: list[Traced], limit: int) -> None:
    for one in messages:
        seen.append(one)
        if len(seen) == limit:
            print(f"Stopped at {limit:,} messages; a TARGET selects fewer.", file=sys.stderr)
            return


def _json(message: Traced) -> str:
    return json.dumps({key: getattr(message, key) for key in _JSON_KEYS})
