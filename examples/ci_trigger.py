"""Runs a command on each new commit of a branch, beside a running server.

    python ci_trigger.py DATA CURSOR_FILE COMMAND...

The cursor moves on after the builds, so a kill repeats a build but never skips one.
The command runs in a checkout of other people's code: give it a sandbox.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from purgatorio import Directory, RefsChanged


def build(repository: Path, commit: str, command: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as checkout:
        steps = (
            ["git", "init", "--quiet"],
            ["git", "fetch", "--quiet", "--depth=1", str(repository), commit],
            ["git", "checkout", "--quiet", commit],
            command,
        )
        return all(subprocess.run(step, cwd=checkout).returncode == 0 for step in steps)


def main(data: str, cursor_file: str, *command: str) -> None:
    directory, cursor = Directory(data), Path(cursor_file)
    after = int(cursor.read_text()) if cursor.exists() else 0
    with directory.subscribe(RefsChanged, after=after) as changes:
        for change in changes:
            for update in change.updates:
                if update.new and update.ref.startswith("refs/heads/"):
                    passed = build(directory.path_of(change.repo), update.new, list(command))
                    verdict = "passed" if passed else "failed"
                    print(verdict, update.new, repr(f"{change.repo} {update.ref}"), flush=True)
            draft = cursor.with_suffix(".new")
            draft.write_text(str(change.seq))
            draft.replace(cursor)


if __name__ == "__main__":
    main(*sys.argv[1:])
