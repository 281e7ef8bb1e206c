"""The commands that read the data directory, whatever else is running there."""

import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from purgatorio.actors.subscriptions.feed import LOOK_SECONDS, FeedSubscription
from purgatorio.admin.backup import BackedUp, back_up, serving_command
from purgatorio.admin.control import explained, opened
from purgatorio.admin.inventory import Listed, inventory
from purgatorio.admin.snapshot import Check, Difference
from purgatorio.admin.targets import Target
from purgatorio.admin.verify import Audit, audit, repair
from purgatorio.cli.options import command, json_switch, switch
from purgatorio.cli.terminal import minute, show, show_json
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.mirror.export import export as events_of
from purgatorio.settings import FETCHING, STORAGE, Settings
from purgatorio.store.feed import EVERY_ENTRY, as_json
from purgatorio.text import count_of, size

_TARGET = "A repository, an npub for all of theirs, or an event for its thread. Default: all."
_REPAIR = "`purgatorio verify --repair`"
_STOP_FIRST = f"Rows are mended only while the server is stopped; stop it and run {_REPAIR}."
_WHEN_REPAIR_FAILS = {
    Check.DATABASE: "The database file is damaged; restore a backup.",
    Check.EVENT: _STOP_FIRST,
    Check.AUTHORITY: _STOP_FIRST,
    Check.REFS: "Refs are left alone while their state is forged or gone; have it signed again.",
    Check.OBJECTS: (
        "`purgatorio why IDENTIFIER` shows what is missing. Check that the sources are up and"
        " allowed (--allow-private-hosts), have a maintainer push it, or restore a backup."
    ),
    Check.STRAY: "Stray repositories are never deleted; move them out of the data directory.",
}


@command(FETCHING, STORAGE)
@json_switch
@switch("--repair", "mend", help="Realign refs, and fetch what is missing.")
def verify(settings: Settings, as_json: bool, mend: bool) -> None:
    """Check signatures, authority, refs and history. Exits with 1 on any difference."""
    with opened(settings.data) as data:
        before = audit(data)
        after = repair(data, settings, before) if mend else before
    left = after.differences
    repaired = sorted(set(before.differences) - set(left))
    if as_json:
        counts = {"events": after.events, "repositories": len(after.layouts)}
        show_json(counts | {"differences": left, "repaired": repaired})
    else:
        show(_describe_audit(after, repaired if mend else None))
    sys.exit(1 if left else 0)


@command()
@click.argument(
    "directory", type=Path, metavar="DIR", help="A new directory, or an earlier backup."
)
def backup(settings: Settings, directory: Path, config: Path | None) -> None:
    """Make a consistent copy that can be served as it is. A repeat copies only new packs."""
    target = DataDirectory(directory)
    with opened(settings.data) as source, explained(target.root):
        done = back_up(source, target, config)
        serving = serving_command(target)
    show(_describe_backup(done, target.root, serving))
    sys.exit(1 if done.damaged else 0)


@command()
@json_switch
def repos(settings: Settings, as_json: bool) -> None:
    """List the repositories and what each uses, the largest first."""
    with opened(settings.data) as data:
        found = inventory(data)
    if as_json:
        show_json({"repos": found})
    else:
        show(_list_repositories(found) if found else ["There are no repositories."])


def _describe_audit(audit: Audit, repaired: list[Difference] | None) -> Iterator[str]:
    """`repaired` is None if no repair was tried."""
    left = audit.differences
    yield from (f"Repaired {one.subject}: {one.problem}" for one in repaired or ())
    yield from (f"{one.subject}: {one.problem}" for one in left)
    verdict = count_of(len(left), "difference") if left else "no differences"
    repos = count_of(len(audit.layouts), "repository")
    yield f"Checked {count_of(audit.events, 'event')} and {repos}: {verdict}."
    if repaired is not None or audit.damage:
        # Refs cannot be set while their objects are missing, which is then the cause to name.
        lacking = {one.subject for one in left if one.check is Check.OBJECTS}
        causes = (one for one in left if one.check is not Check.REFS or one.subject not in lacking)
        yield from dict.fromkeys(_WHEN_REPAIR_FAILS[one.check] for one in causes)
    elif left:
        yield f"To realign refs and fetch what is missing, run {_REPAIR}."


def _describe_backup(done: BackedUp, target: Path, serving: str) -> Iterator[str]:
    for path in done.damaged:
        yield f"{path} is damaged; only its sound packs were added. Run {_REPAIR}."
    yield (
        f"Backed up the database and {count_of(done.repositories, 'repository')} to {target}:"
        f" {done.changed} changed, {count_of(done.packs, 'new pack')}, {size(done.bytes)}."
    )
    yield "To serve the copy, run this, with any other flags and variables that the server had:"
    yield f"  {serving}"


def _list_repositories(repos: list[Listed]) -> Iterator[str]:
    row = "{:>10}  {:>7}  {:9}  {:16}  {}".format
    yield row("Size", "Events", "Status", "Last push (UTC)", "Repository")
    for one in repos:
        pushed = minute(one.last_push) if one.last_push else "never"
        yield row(size(one.bytes), one.events, one.status, pushed, f"{one.owner}/{one.identifier}")


@command()
@click.argument("text", required=False, metavar="[TARGET]", help=_TARGET)
def export(settings: Settings, text: str | None) -> None:
    """Print the signed events, one a line, in a form that mirror reads."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly when its reader has gone.
    target = None if text is None else Target.parse(text)
    count = 0
    with opened(settings.data) as data:
        try:
            with open(sys.stdout.fileno(), "wb", closefd=False) as output:
                for json in events_of(data, target):
                    output.write(json + b"\n")
                    count += 1
        except OSError as error:
            raise PurgatorioError(f"cannot write the events: {error.strerror}") from None
    if target and not count:
        print(f"Nothing that is served here goes by {target}.", file=sys.stderr)
        sys.exit(1)


@command()
@click.option(
    "--after",
    type=click.IntRange(min=0),
    default=0,
    metavar="SEQ",
    help="The last entry seen; 0 for all that is kept.",
)
@switch("--follow", help="Go on as new entries come.")
def changes(settings: Settings, after: int, follow: bool) -> None:
    """Print the change feed as JSON lines. They tell of refs and events that came or went."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly when its reader has gone.
    with opened(settings.data) as data:
        feed = FeedSubscription(data.database, EVERY_ENTRY, after, LOOK_SECONDS)
    with suppress(KeyboardInterrupt if follow else TimeoutError):
        while True:
            sys.stdout.buffer.write(as_json(feed.get(None if follow else 0)) + b"\n")
            sys.stdout.buffer.flush()
