"""What a repository's attributes may make an archive cost."""

import io
import re
import tarfile
from http.client import IncompleteRead
from pathlib import Path

import pytest

from purgatorio.settings import MIB
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import Server


def most_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def test_attributes_are_followed_but_cannot_fill_the_memory(tmp_path):
    owner, work = Author(), Work(tmp_path / "work")
    work.commit("* export-subst\n", ".gitattributes")
    tip = work.commit("$Format:%H$", "version")
    work.git("switch", "--quiet", "--create", "repeats")
    work.commit("$Format:%B$" * 500, "version")
    work.git("commit", "--quiet", "--amend", "--message", "x" * 50_000)
    # Git warns of this line, which is no valid attribute, once for each directory.
    line = work.git("hash-object", "-w", "--stdin", stdin=f"a {'!' * 2000}\n" * 50)
    noisy = work.git("mktree", stdin=f"100644 blob {line}\t.gitattributes\n")
    tree = work.git("mktree", stdin="".join(f"040000 tree {noisy}\t{n}\n" for n in range(500)))
    work.git("branch", "warns", work.git("commit-tree", "-m", "Warns", tree))
    work.git("switch", "--quiet", "main")

    with Server(tmp_path / "data", sync=False, max_object_bytes=4 * MIB) as server:
        server.host_repository(owner, "x", work)
        path = f"{server.path(owner, 'x')}/archive"
        with tarfile.open(fileobj=io.BytesIO(server.get(f"{path}/main.tar.gz").data)) as archive:
            assert archive.extractfile("x-main/version").read().decode() == tip
        with pytest.raises((IncompleteRead, ConnectionError)):
            server.get(f"{path}/repeats.zip")
        before = most_memory(server)
        assert server.get(f"{path}/warns.tar.gz").status == 200
        assert most_memory(server) - before < 20 * MIB
