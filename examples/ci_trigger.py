"""Runs a command on each new commit of chosen repositories' branches, beside a running server.

    python ci_trigger.py --repo NPUB/IDENTIFIER DATA STATE_FILE COMMAND...

The first run starts from now. A commit is noted after its build, so a kill repeats that build
and never skips one. Whoever maintains those repositories can run code as this user.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

try:
    from purgatorio import Directory, PurgatorioError, RefsChanged
except ImportError as error:
    sys.exit(f"ci_trigger.py: {error}; install Purgatorio, or run this with `./dev python`")


def build(repository: Path, commit: str, command: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as checkout:
        steps = (
            ["git", "init", "--quiet"],
            ["git", "fetch", "--quiet", "--depth=1", str(repository.absolute()), commit],
            ["git", "checkout", "--quiet", commit],
            command,
        )
        return all(subprocess.run(step, cwd=checkout).returncode == 0 for step in steps)


def save(state_file: Path, seq: int, built: set[str]) -> None:
    draft = state_file.with_name(f"{state_file.name}.new")
    draft.write_text(json.dumps([seq, sorted(built)]))
    draft.replace(state_file)


def follow(data: Path, state_file: Path, repos: list[str], command: list[str]) -> None:
    directory = Directory(data)
    for unknown in set(repos) - {str(one.address) for one in directory.repositories()}:
        print(f"{unknown} is not hosted here yet", file=sys.stderr)
    if not state_file.exists():
        save(state_file, directory.last_seq(), set())
    after, listed = json.loads(state_file.read_text())
    built = set(listed)
    with directory.subscribe(RefsChanged, after=after) as changes:
        for change in changes:
            updates = change.updates if str(change.repo) in repos else ()
            for update in updates:
                if update.new and update.new not in built and update.ref.startswith("refs/heads/"):
                    passed = build(directory.path_of(change.repo), update.new, command)
                    built.add(update.new)
                    save(state_file, change.seq - 1, built)
                    verdict = "passed" if passed else "failed"
                    print(verdict, update.new, repr(f"{change.repo} {update.ref}"), flush=True)
            save(state_file, change.seq, built)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the new commits of chosen repositories.")
    parser.add_argument("--repo", action="append", required=True, metavar="NPUB/IDENTIFIER")
    parser.add_argument("data", type=Path, metavar="DATA", help="the server's data directory")
    parser.add_argument("state_file", type=Path, metavar="STATE_FILE", help="notes what is built")
    parser.add_argument(
        "command", nargs=argparse.PARSER, metavar="COMMAND", help="run in a checkout"
    )
    given = parser.parse_args()
    try:
        follow(given.data, given.state_file, given.repo, given.command)
    except KeyboardInterrupt:
        sys.exit(130)
    except (PurgatorioError, OSError, ValueError, TypeError) as error:
        sys.exit(f"cannot go on from {given.state_file}: {error}")
