"""One import, from its arguments to its exit status."""

import json
import os
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from purgatorio.admin.control.listener import taking_commands
from purgatorio.errors import PurgatorioError
from purgatorio.git.directory import DataDirectory
from purgatorio.key_files import read_key, write_key
from purgatorio.mirror.files import read_file
from purgatorio.mirror.importing.comparison import compare, lines_of
from purgatorio.mirror.importing.disk import GitDirectory
from purgatorio.mirror.importing.relay import Harvest, read_relay
from purgatorio.mirror.importing.transfer import transfer
from purgatorio.mirror.progress import Progress
from purgatorio.mirror.run import MirrorRun, start_engine
from purgatorio.mirror.sources import parse_sources
from purgatorio.mirror.supply import Supply
from purgatorio.nostr.keys import Signer
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.settings import Settings
from purgatorio.store.remembered import remember_privacy
from purgatorio.text import printable


def run_import(
    settings: Settings,
    names: list[str],
    git_dir: Path,
    key_file: Path | None,
    auth_key_file: Path | None,
    as_json: bool,
) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sources, data = parse_sources(names, []), DataDirectory(settings.data)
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
            harvest = Harvest(entries)
            for url in sources.whole_relays:
                read_relay(url, system.settings, member_key, harvest)
            # After the events, so that it has whatever they name.
            old = GitDirectory(git_dir, data)
            progress = Progress(system)
            refresh = (lambda: progress.refresh(())) if progress.is_shown else None
            run = MirrorRun(system, None, refresh, Supply(system, [old]), Origin.IMPORT)
            with progress, run.supply:
                run.mend()
                transfer(system, run, harvest.entries, old)
                run.finish()
                run.check()
            comparison = compare(system, run, old, harvest.gaps)
    except KeyboardInterrupt:
        print("Interrupted; run the same command again to carry on.", file=sys.stderr)
        return 1
    run.inspection.ledger.save(data)  # Else catching up would read every object again.
    if as_json:
        print(json.dumps(asdict(comparison)))
    else:
        print("\n".join(printable(line, 2000) for line in lines_of(comparison)))
    return 1 if comparison.differences else 0


def adopt_key(data: DataDirectory, key: Signer) -> None:
    """Take over the old server's key. The caller must be the directory's only writer."""
    path = data.operator_key
    if not os.path.lexists(path):
        write_key(path, key)
    elif (present := read_key(path)).pubkey != key.pubkey:
        raise PurgatorioError(
            f"{path} holds another key, {present.npub}; move it away, or leave out --key-file"
        )
