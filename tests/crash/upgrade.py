"""Run under the recorder: unpacks an old directory, prints the record's size, and upgrades it."""

import os
import sys
import tarfile
from pathlib import Path

from purgatorio import Settings
from purgatorio.actors.system import System

if __name__ == "__main__":
    archive, root, record = map(Path, sys.argv[1:])
    with tarfile.open(archive) as old:
        old.extractall(root, filter="data")
    for path in (root, *root.rglob("*")):
        os.fsync(descriptor := os.open(path, os.O_RDONLY))
        os.close(descriptor)
    print(record.stat().st_size)
    System(Settings(data=root / "data", domain="here.example"), hunting=False).stop()
