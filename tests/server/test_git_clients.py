"""Our URLs as people write them, and what clients other than plain git are told."""

import io
import json

import pytest
from dulwich.protocol import Protocol

from tests.server.wire import ZERO, commands, post
from tests.support.git import ENV, git, try_git

MAIN = "refs/heads/main"


@pytest.mark.parametrize("ending", ["", "/", ".git/"])
def test_dot_git_and_a_trailing_slash_are_optional(server, alice, work, url, tmp_path, ending):
    path = f"/{alice.npub}/demo{ending}"
    assert url.encode() in server.get(path).data
    assert server.get(f"{path}/info/refs?service=git-upload-pack").status == 200
    git(tmp_path, "clone", server.url + path, "copy")
    server.publish(state := alice.state("demo", work.commit("second")))
    work.git("push", server.url + path, "main")
    assert server.serves(state)


def test_a_contributor_repository_needs_no_dot_git_either(server, bob, work):
    name = f"refs/nostr/{'1' * 64}"
    work.git("push", f"{server.url}/prs/{bob.npub}/demo", f"main:{name}")
    assert name in work.git("ls-remote", f"{server.url}/prs/{bob.npub}/demo.git")


def test_an_identifier_that_ends_in_dot_git_yields_to_the_one_without(server, alice, work):
    def tip(name):
        return try_git(work.path, "ls-remote", f"{server.url}/{alice.npub}/{name}").stdout[:40]

    first = work.git("rev-parse", "HEAD")
    server.host_repository(alice, "x.git", work)
    assert (tip("x"), tip("x.git"), tip("x.git.git")) == ("", first, first)
    second = work.commit("second")
    server.host_repository(alice, "x", work)
    assert (tip("x"), tip("x.git"), tip("x.git.git")) == (second, second, first)


@pytest.mark.parametrize("endpoint", ["objects/batch", "locks/verify"])
def test_lfs_clients_get_a_message(server, alice, url, endpoint):
    response = server.request("POST", f"{server.path(alice, 'demo')}/info/lfs/{endpoint}", b"{}")
    assert response.status == 404
    assert response.headers.get_content_type() == "application/vnd.git-lfs+json"
    assert "LFS is not offered" in json.loads(response.data)["message"]


def test_a_dumb_client_is_told_why(work, url, monkeypatch):
    monkeypatch.setitem(ENV, "GIT_SMART_HTTP", "0")
    assert "dumb HTTP protocol is not supported" in try_git(work.path, "ls-remote", url).stderr


def packets(data):
    return list(Protocol(io.BytesIO(data).read, None).read_pkt_seq())


@pytest.mark.parametrize("name", [MAIN, "refs/" + "é" * 32_700], ids=["main", "longest"])
def test_a_refusal_is_both_a_report_and_a_fatal_error(server, alice, url, name):
    """isomorphic-git reads only the report, and libgit2 takes the reason only from the error."""
    body = commands((name, ZERO), ("refs/heads/other", "1" * 40))
    *data, fatal = packets(post(server, server.path(alice, "demo"), "receive-pack", body))
    assert fatal.startswith(b"\3authorisation failed: ")
    assert {packet[:1] for packet in data} == {b"\1"}
    unpack, first, second = packets(b"".join(packet[1:] for packet in data))
    assert unpack == b"unpack refused\n"
    assert f"ng {name} ".encode().startswith(first[:-1]) or first.endswith(fatal[1:])
    assert second.startswith(b"ng refs/heads/other ")
