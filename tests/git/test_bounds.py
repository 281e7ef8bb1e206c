"""Small packs that describe much work. Pushes, fetches and copies share this quarantine."""

import hashlib
import os
import signal
import zlib

import pytest
from dulwich.object_format import SHA1
from dulwich.objects import Blob
from dulwich.pack import OFS_DELTA, REF_DELTA, pack_object_header

from purgatorio import Cancel
from purgatorio.git import bounds, command
from purgatorio.git.command import GitError
from purgatorio.git.quarantine import BadPack, Quarantine
from purgatorio.settings import KIB, MIB
from tests.git.fetch.conftest import REPO

TREE, BLOB = 2, 3


def entry(kind, data, base=None):
    return bytes(pack_object_header(kind, base, len(data), SHA1)) + zlib.compress(data, 1)


def pack_of(*entries, count=None):
    body = b"PACK\0\0\0\2" + (count or len(entries)).to_bytes(4) + b"".join(entries)
    return body + hashlib.sha1(body).digest()


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def bomb(copies):
    zeros = entry(BLOB, bytes(64 * KIB))
    delta = varint(64 * KIB) + varint(64 * KIB * copies) + b"\x80" * copies
    return pack_of(zeros, entry(OFS_DELTA, delta, len(zeros)))


def chain_of(depth, kind):
    entries = [entry(BLOB, b"00000")]
    for number in range(depth):
        name = Blob.from_string(b"%05d" % number).sha().digest()
        base = name if kind == REF_DELTA else len(entries[-1])
        entries.append(entry(kind, b"\5\5\5%05d" % (number + 1), base))
    return pack_of(*(entries[::-1] if kind == REF_DELTA else entries))


def receive(client, *chunks):
    client.quarantine = Quarantine(client.settings, REPO)
    client.quarantine.receive(chunks, Cancel())


def test_a_delta_that_describes_a_gibibyte_is_refused_by_default(client):
    with pytest.raises(BadPack, match=r"128 MiB .*\(max-object-bytes\)"):
        receive(client, bomb(16384))


def test_only_a_file_that_comes_whole_may_pass_the_limit(connect):
    client, large = connect(max_object_bytes=4 * MIB), bytes(4 * MIB + 1)
    receive(client, bomb(64))
    receive(client, pack_of(whole := entry(BLOB, large)))
    for pack in (
        bomb(65),
        pack_of(entry(TREE, large)),
        pack_of(entry(TREE, large), count=10**6),
        pack_of(whole, entry(OFS_DELTA, b"\1\1\1x", len(whole))),
    ):
        with pytest.raises(BadPack, match="max-object-bytes"):
            receive(client, pack[:5], pack[5:])


def test_a_pack_of_many_objects_gets_room_for_their_table(tmp_path):
    chunks = [pack_of(count=1000), *[bytes(10_000)] * 9]
    with bounds.incoming(chunks, 100, tmp_path) as incoming:
        assert incoming.largest_block == 80_000
        assert b"".join(incoming.chunks) == b"".join(chunks)


@pytest.mark.parametrize("kind", [OFS_DELTA, REF_DELTA])
def test_a_chain_of_deltas_is_bounded(connect, kind):
    client = connect(max_delta_depth=50)
    receive(client, chain_of(50, kind))
    for depth in (51, 200):
        with pytest.raises(BadPack, match=r"50 deltas \(max-delta-depth\)"):
            receive(client, chain_of(depth, kind))
        assert client.quarantine.is_empty()


def test_no_pack_builds_on_one_that_was_refused(connect):
    client = connect(max_delta_depth=50)
    with pytest.raises(BadPack, match="max-delta-depth"):
        receive(client, chain_of(51, OFS_DELTA))
    tree = entry(TREE, b"100644 file\0" + Blob.from_string(b"00000").sha().digest())
    with pytest.raises(BadPack, match="incomplete"):
        client.quarantine.receive([pack_of(tree)], Cancel())


@pytest.mark.parametrize(
    ("number", "error", "words"),
    [(signal.SIGKILL, GitError, "killed by signal 9"), (signal.SIGXCPU, BadPack, "more work")],
)
def test_a_killed_git_is_explained(client, request, number, error, words):
    pids = []
    command.after_spawn.append(pids.append)
    request.addfinalizer(command.after_spawn.pop)

    def pack():
        yield bomb(1)[:20]
        os.kill(pids[-1], number)

    with pytest.raises(error, match=words):
        Quarantine(client.settings, REPO).receive(pack(), Cancel())
