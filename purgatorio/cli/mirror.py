import sys
from collections.abc import Sequence
from typing import Any

import click

from purgatorio.cli.options import auth_key_option, command, json_switch, switch
from purgatorio.settings import FETCHING, STORAGE, Settings

_SOURCES = (
    "Files of events (- is standard input), relay URLs, nostr:// URLs, naddrs, or npubs"
    " with --relay."
)


@command(FETCHING, STORAGE, "allow_repos", "deny_repos", "deny_authors", "ignore_deletions")
@click.argument("names", nargs=-1, required=True, metavar="SOURCE...", help=_SOURCES)
@click.option(
    "--relay",
    "relays",
    multiple=True,
    metavar="URL",
    help="Look here for npubs, naddrs and nostr:// URLs.",
)
@click.option(
    "--from",
    "places",
    multiple=True,
    metavar="PATH_OR_URL",
    help="Take objects from this clone or remote too.",
)
@switch("--follow", help="Keep running, and stay current.")
@switch("--quiet", help="Print only what has changed or gone wrong.")
@auth_key_option
@json_switch
@switch("--details", help="Give --json every key, with changed and missing refs.")
@click.option(
    "--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="Stop after this long."
)
def mirror(
    settings: Settings,
    names: Sequence[str],
    relays: Sequence[str],
    places: Sequence[str],
    **wishes: Any,
) -> None:
    """Keep repositories that match signed events, fetching their data."""
    from purgatorio.cli.mirroring import Wishes, run_mirror

    sys.exit(run_mirror(settings, list(names), list(relays), list(places), Wishes(**wishes)))
