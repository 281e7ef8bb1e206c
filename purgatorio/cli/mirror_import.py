"""`import`: its flags, its steps, and the comparison with which it ends."""

import asyncio
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from purgatorio.admin.control import taking_commands
from purgatorio.cli import tuning
from purgatorio.cli.mirror import at_work
from purgatorio.cli.options import auth_key_option, command, json_switch
from purgatorio.cli.terminal import show, show_json
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.key_files import read_key
from purgatorio.mirror.event_files import read_file
from purgatorio.mirror.harvest import read_everything
from purgatorio.mirror.importing.comparison import Comparison, compare
from purgatorio.mirror.importing.disk import GitDirectory
from purgatorio.mirror.importing.moving import adopt_key, transfer
from purgatorio.mirror.mirror_run import MirrorRun, start_engine
from purgatorio.mirror.sources import parse_sources
from purgatorio.nostr import kinds
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.settings import FETCHING, POLICY, SERVER, STORAGE, Settings
from purgatorio.store.remembered import remember_privacy
from purgatorio.text import count_of

_SOURCES = "The old server's relay URL, or files of its events (- is standard input)."


@command(FETCHING, STORAGE, SERVER, POLICY)
@click.argument("names", nargs=-1, required=True, metavar="SOURCE...", help=_SOURCES)
@click.option(
    "--from",
    "git_dir",
    type=Path,
    required=True,
    metavar="GIT_DIR",
    help="The old server's git data. Only read.",
)
@click.option(
    "--key-file", type=Path, metavar="FILE", help="The old server's secret key, to become ours."
)
@auth_key_option
@json_switch
def import_(
    settings: Settings,
    names: Sequence[str],
    git_dir: Path,
    key_file: Path | None,
    auth_key_file: Path | None,
    as_json: bool,
) -> None:
    """Move a whole ngit-grasp server here, and compare the two."""
    tuning.stay_on_one_processor()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sources, data = parse_sources(list(names), []), DataDirectory(settings.data)
    if sources.targets:
        raise PurgatorioError(
            f"cannot use {sources.targets[0].text}: import takes a ws:// or wss:// relay, or files;"
            " single repositories are for mirror"
        )
    GitDirectory(git_dir, data)  # A wrong one is refused before anything is written.
    entries = [entry for name in sources.files for entry in read_file(name)]
    key, member_key = (read_key(one) if one else None for one in (key_file, auth_key_file))
    try:
        with start_engine(settings, member_key) as system, taking_commands(system):
            if key:
                adopt_key(data, key)
            remember_privacy(system.settings)
            found, gaps = asyncio.run(read_everything(system, sources.whole_relays, member_key))
            old = GitDirectory(git_dir, data)  # After the events, so that it has what they name.
            run = MirrorRun(system, None, origin=Origin.IMPORT)
            with at_work(system, run, [old], quiet=False):
                run.mend()
                transfer(system, run, [*entries, *found], old)
                run.finish()
                run.check()
            comparison = compare(system, run, old, gaps)
    except KeyboardInterrupt:
        sys.exit("Interrupted; run the same command again to carry on.")
    run.inspection.ledger.save(data)  # Else catching up would read every object again.
    if as_json:
        show_json(comparison)
    else:
        show(_lines(comparison))
    sys.exit(1 if comparison.differences else 0)


def _lines(comparison: Comparison) -> Iterator[str]:
    yield f"{'Kind':>5} {'Old':>9} {'Here':>9}"
    for count in comparison.events:
        yield f"{count.kind:>5} {count.old:>9} {count.here:>9}"
    for left in comparison.left_behind:
        noun = "event" if left.kind is None else kinds.noun(left.kind)
        what = f"{noun} {left.id}" if left.id else "an item"
        where = "" if left.line is None else f" ({left.source}, line {left.line})"
        yield f"Left behind: {what}{where}: {left.reason}"
    for ref in comparison.refs:
        old, here = ref.old or "absent", ref.here or "absent"
        yield f"Ref differs: {ref.repo} {ref.ref} is {old} there, {here} here"
    for directory in comparison.directories:
        yield f"Directory left behind: {directory.path}: {directory.reason}"
    yield from (f"Incomplete: {gap}" for gap in comparison.incomplete)
    if comparison.only_here:
        extra = count_of(len(comparison.only_here), "event")
        yield f"Also served here: {extra} that no source gave; --json lists them"
    events = count_of(sum(count.old for count in comparison.events), "event")
    repositories = count_of(comparison.repositories, "repository")
    found = comparison.differences
    verdict = count_of(found, "difference") if found else "no difference"
    yield f"Compared {events} and {repositories}: {verdict}"
