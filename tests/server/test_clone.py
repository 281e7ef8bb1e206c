import gzip
import os
import shutil
from pathlib import Path

import pytest

from tests.server.wire import pkt, post
from tests.support.git import git, refs_of, try_git
from tests.support.server import Server

CAPABILITIES = (b"allow-tip-sha1-in-want", b"allow-reachable-sha1-in-want", b" filter")


def advertisement(server, path, **headers):
    response = server.get(f"{path}/info/refs?service=git-upload-pack", headers)
    assert response.headers["Content-Type"] == "application/x-git-upload-pack-advertisement"
    assert response.headers["Cache-Control"] == "no-cache"
    assert response.data.startswith(b"001e# service=git-upload-pack\n0000")
    return response.data


@pytest.mark.parametrize("version", [0, 1, 2])
def test_whole_shallow_filtered_and_by_commit(server, alice, work, tmp_path, version):
    older = work.commit("second")
    tip = work.commit("third")
    work.git("tag", "--annotate", "--message", "One", "v1")
    server.host_repository(alice, "demo", work)
    url, protocol = server.clone_url(alice, "demo"), ("-c", f"protocol.version={version}")

    def clone(name, *options):
        git(tmp_path, *protocol, "clone", "--bare", *options, url, name)
        return tmp_path / name

    def missing(path):
        return git(path, "rev-list", "--objects", "--all", "--missing=print").count("?")

    assert refs_of(clone("whole")) == work.refs()
    assert git(tmp_path / "whole", "symbolic-ref", "HEAD") == "refs/heads/main"
    assert git(clone("shallow", "--depth=1"), "rev-list", "HEAD") == tip
    assert missing(clone("blobless", "--filter=blob:none")) == 3
    assert missing(clone("treeless", "--filter=tree:0")) == 3
    git(tmp_path, "init", "--bare", "single")
    git(tmp_path / "single", *protocol, "fetch", url, older)
    assert git(tmp_path / "single", "rev-parse", "FETCH_HEAD") == older
    refusal = try_git(tmp_path / "single", *protocol, "fetch", url, "1" * 40)
    assert "not our ref" in refusal.stderr


def test_the_header_chooses_the_protocol(server, alice, url):
    path = server.path(alice, "demo")
    for _ in range(2):
        assert b"version 2" in advertisement(server, path, **{"Git-Protocol": "x=y:version=2"})
    listing = advertisement(server, path)
    assert all(word in listing for word in (*CAPABILITIES, b"symref=HEAD:refs/heads/main"))


def test_an_empty_repository_clones_with_every_git_here(alice, tmp_path, monkeypatch):
    # The system's own git is often the oldest, and old ones advertise nothing when empty.
    system_git = shutil.which("git", path=os.defpath) or shutil.which("git")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{Path(system_git).parent}{os.pathsep}{os.environ['PATH']}")
        with Server(tmp_path / "data") as server:
            server.publish(server.announcement(alice, "demo"))
            listing = advertisement(server, server.path(alice, "demo"))
            assert all(word in listing for word in (*CAPABILITIES, b"capabilities^{}\0"))
            assert b"object-format=sha1 " in listing  # Last in the line, libgit2 misreads it.
            url = server.clone_url(alice, "demo")
            git(tmp_path, "-c", "protocol.version=0", "clone", url, "old")
            git(tmp_path, "-c", "init.defaultBranch=trunk", "clone", url, "new")
    assert git(tmp_path / "new", "symbolic-ref", "HEAD") == "refs/heads/main"


@pytest.mark.parametrize("identifier", ["my repo 🙂", "a:b%2F", "x.git", "-rf", "tab\there"])
def test_odd_identifiers(server, alice, work, tmp_path, identifier):
    server.host_repository(alice, identifier, work)
    git(tmp_path, "clone", "--bare", server.clone_url(alice, identifier), "copy")
    assert refs_of(tmp_path / "copy") == work.refs()


def test_a_request_may_be_long_gzipped_and_chunked(server, alice, work, url):
    want = pkt(f"want {work.git('rev-parse', 'HEAD')}\n")
    body = want * 25_000 + b"0000" + pkt("done\n")
    assert len(body) > 1 << 20
    zipped, path = gzip.compress(body), server.path(alice, "demo")
    chunks = iter([zipped[:100], zipped[100:]])
    assert b"PACK" in post(server, path, "upload-pack", chunks, {"Content-Encoding": "gzip"})


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b"zzzz", {}, b"bad line length"),
        (pkt("want --option\n"), {}, b"protocol error"),
        (b"not gzip", {"Content-Encoding": "gzip"}, b"wrongly encoded"),
        (gzip.compress(bytes(11 << 20)), {"Content-Encoding": "gzip"}, b"larger than 10 MiB"),
    ],
    ids=["length", "want", "encoding", "size"],
)
def test_a_bad_request_gets_a_git_error(server, alice, body, headers, cause):
    server.publish(server.announcement(alice, "demo"))
    answer = post(server, server.path(alice, "demo"), "upload-pack", body, headers)
    assert answer[4:8] == b"ERR "
    assert cause in answer


def test_deleting_the_announcement_withdraws_the_repository(server, alice, work, tmp_path):
    announcement, _ = server.host_repository(alice, "demo", work)
    url = server.clone_url(alice, "demo")
    server.publish(alice.delete(announcement))
    assert "not found" in try_git(tmp_path, "ls-remote", url).stderr
    server.publish(server.announcement(alice, "demo"), alice.state("demo", work.refs()))
    assert work.git("rev-parse", "HEAD") in git(tmp_path, "ls-remote", url)


@pytest.mark.parametrize("version", [0, 2])
def test_the_list_of_refs_is_never_stale(server, alice, work, url, version):
    def listing(*options):
        return work.git("-c", f"protocol.version={version}", "ls-remote", "--symref", *options, url)

    assert listing() == listing()
    tip = work.commit("second")
    work.git("branch", "next")
    server.push(alice, "demo", work)
    assert f"{tip}\trefs/heads/next" in listing()
    assert listing("--tags") == ""
    server.publish(alice.state("demo", work.refs(), head="refs/heads/next"))
    assert "ref: refs/heads/next\tHEAD" in listing()
    git(server.repository(alice, "demo"), "tag", "by-hand")
    assert "refs/tags/by-hand" in listing()
