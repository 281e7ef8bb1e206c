from typing import Annotated

import typer

from purgatorio.cli.options import AsJson, AuthKeyFile, with_settings
from purgatorio.settings import FETCHING, STORAGE, Settings

_SOURCES = (
    "Files of events (- is standard input), relay URLs, nostr:// URLs, naddrs, or npubs"
    " with --relay."
)


@with_settings(FETCHING, STORAGE)
def mirror(
    settings: Settings,
    names: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCES)],
    relays: Annotated[
        list[str] | None,
        typer.Option(
            "--relay", metavar="URL", help="Look here for npubs, naddrs and nostr:// URLs."
        ),
    ] = None,
    places: Annotated[
        list[str] | None,
        typer.Option(
            "--from", metavar="PATH_OR_URL", help="Take objects from this clone or remote too."
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", metavar="", help="Keep running, and stay current.")
    ] = False,
    auth_key_file: AuthKeyFile = None,
    as_json: AsJson = False,
    details: Annotated[
        bool, typer.Option("--details", metavar="", help="Add changed and missing refs to --json.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Stop after this long.")
    ] = None,
) -> None:
    """Fetch the git data of signed events, and keep repositories that match them."""
    from purgatorio.cli.mirroring import Wishes, run_mirror

    wishes = Wishes(follow, auth_key_file, as_json, details, timeout)
    raise typer.Exit(run_mirror(settings, names, relays or [], places or [], wishes))
