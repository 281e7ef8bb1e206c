"""The real fetcher against real git behind loopback HTTP."""

import os
import subprocess
import threading
import time
from email.utils import formatdate

import pytest
from dulwich.protocol import pkt_line

from purgatorio import FetchResult
from purgatorio.cancel import Cancelled
from purgatorio.cli.demo.host import GitHost
from purgatorio.git.quarantine import BadPack, NoRoom
from tests.support.git import git

UNKNOWN = "9" * 40
RESULT = "application/x-git-upload-pack-result"


def only_v0(exchange):
    del exchange.headers["Git-Protocol"]


both_protocols = pytest.mark.parametrize("quirk", [None, only_v0], ids=["v2", "v0"])


def turns(client, url, *wants):
    """Take turns as the engine would, and return their outcomes."""
    outcomes, memo = [], None
    while not outcomes or outcomes[-1].result is FetchResult.ANOTHER_TURN:
        assert len(outcomes) < 9
        open_wants = [oid for oid in wants if not client.has(oid)]
        outcomes.append(client.turn(url, *open_wants, memo=memo))
        memo, url = outcomes[-1].memo, outcomes[-1].moved_to or url
    return outcomes


def test_version_two_takes_one_request_and_writes_no_ref(client, serve, work):
    commit, host = work.commit("one"), serve()
    assert client.turn(host.clone, commit).result is FetchResult.FETCHED
    assert host.log == ["POST /repo.git/git-upload-pack"]
    assert client.has(commit)
    assert client.repository.refs() == {}


@both_protocols
def test_a_second_fetch_is_thin_and_small(client, serve, work, quirk):
    text = os.urandom(50_000).hex()
    first, host = work.commit(text), serve(quirk)
    older = work.commit("other", name="other")
    memo = client.turn(host.clone, older).memo
    second = work.commit(text + "more")

    client.turn(host.clone, second, memo=memo, haves=[older, first, UNKNOWN])

    assert client.transfer.received < 3000
    assert git(client.repository.path, "show", f"{second}:README") == text + "more"
    assert len({exchange.client_address for exchange in host.requests}) == 1


@both_protocols
def test_a_tag_outside_every_branch_comes_with_its_history(client, serve, work, quirk):
    base = work.commit("base")
    aside = work.commit("aside")
    work.git("tag", "--annotate", "--message=v1", "v1")
    work.git("reset", "--hard", base)
    tag = work.git("rev-parse", "v1")
    client.turn(serve(quirk).clone, tag)
    assert client.has(tag, aside, base)


@both_protocols
def test_one_unknown_want_does_not_cost_the_other_three_hundred(client, serve, work, quirk):
    script = "".join(
        f"commit refs/heads/b{n}\ncommitter T <t@example.invalid> {n} +0000\ndata 0\n\n"
        for n in range(300)
    )
    work.git("fast-import", "--quiet", stdin=script)
    tips, host = list(work.refs().values()), serve(quirk)

    outcome = client.turn(host.clone, UNKNOWN, *tips)
    assert client.has(*tips)
    assert len(host.log) <= 4

    host.log.clear()
    client.turn(host.clone, UNKNOWN, memo=outcome.memo)
    assert host.log == ["GET /repo.git/info/refs?service=git-upload-pack"]


def test_a_miss_is_forgotten_when_the_refs_change(client, serve, work):
    first = work.commit("one")
    second = work.commit("two")
    work.git("reset", "--hard", first)
    host = serve(only_v0)
    memo = client.turn(host.clone, second).memo
    assert not client.has(second)
    work.git("reset", "--hard", second)
    client.turn(host.clone, second, memo=memo)
    assert client.has(second)


def test_an_ancestor_is_found_on_a_host_that_sends_only_what_it_lists(client, serve, work):
    ancestor = work.commit("one")
    work.commit("two")

    def refuse_unlisted(exchange):
        only_v0(exchange)
        if f"want {ancestor}".encode() in exchange.body:
            return exchange.reply(200, pkt_line(b"ERR not a tip"), Content_Type=RESULT)
        return None

    client.turn(serve(refuse_unlisted).clone, ancestor)
    assert client.has(ancestor)


def test_more_than_four_requests_take_another_turn(client, serve, work):
    base = work.commit("base")
    dangling = [work.commit(f"dangling {n}") for n in range(3)]
    work.git("reset", "--hard", base)
    host = serve()
    first = client.turn(host.clone, UNKNOWN, *dangling)
    assert (first.result, len(host.log)) == (FetchResult.ANOTHER_TURN, 4)
    turns(client, host.clone, UNKNOWN, *dangling)
    assert client.has(*dangling)


@both_protocols
def test_a_shallow_source_gives_nothing(client, serve, work, quirk):
    work.commit("one")
    tip = work.commit("two")
    (work.git_dir / "shallow").write_text(f"{tip}\n")
    with pytest.raises(BadPack, match="shallow clone, run `git fetch --unshallow`"):
        client.turn(serve(quirk).clone, tip)
    assert not client.has(tip)


@both_protocols
def test_a_shallow_source_serves_if_the_rest_is_here(client, serve, work, quirk):
    first, host = work.commit("one"), serve(quirk)
    client.turn(host.clone, first)
    tip = work.commit("two")
    (work.git_dir / "shallow").write_text(f"{tip}\n")
    client.turn(host.clone, tip)
    assert client.has(tip)


def test_a_transfer_that_dies_leaves_nothing(client, serve, work):
    commit = work.commit(os.urandom(200_000))

    def hang_up(exchange):
        chunk = exchange._chunk

        def half(piece):
            chunk(piece)
            if len(piece) > 60_000:
                exchange.close_connection = True
                raise ConnectionAbortedError

        exchange._chunk = half

    assert client.turn(serve(hang_up).clone, commit).result is FetchResult.FAILED
    assert client.repository.packs() == frozenset()


def test_a_commit_without_its_tree_is_refused(client, serve, work):
    commit = work.commit("one")
    pack = subprocess.check_output(
        ["git", "pack-objects", "--stdout", "-q"], input=commit.encode() + b"\n", cwd=work.path
    )
    body = pkt_line(b"packfile\n") + pkt_line(b"\x01" + pack) + b"0000"
    host = serve(lambda exchange: exchange.reply(200, body, Content_Type=RESULT))
    with pytest.raises(BadPack):
        client.turn(host.clone, commit)
    assert not client.transfer.present([commit])


@pytest.mark.parametrize("limit", ["max_pack_bytes", "max_repo_bytes", "max_owner_bytes"])
def test_too_much_data_is_cut_off_by_name(connect, serve, work, limit):
    commit = work.commit(os.urandom(300_000))
    with pytest.raises(NoRoom, match=limit.replace("_", "-")):
        connect(**{limit: 100_000}).turn(serve().clone, commit)


@pytest.mark.parametrize(
    ("status", "header", "seconds"),
    [
        *((429, "7", 7), (429, "date", 90), (429, "soon", None), (429, None, None)),
        *((403, "3", 3), (503, "9", 9)),
    ],
)
def test_a_request_to_slow_down_is_passed_on(client, serve, status, header, seconds):
    header = formatdate(time.time() + 90, usegmt=True) if header == "date" else header
    headers = {"Retry_After": header} if header else {}
    host = serve(lambda exchange: exchange.reply(status, **headers))
    outcome = client.turn(host.clone, UNKNOWN)
    assert (outcome.result, len(host.log)) == (FetchResult.RATE_LIMITED, 1)
    assert outcome.retry_after == (seconds and pytest.approx(seconds, rel=0.3))


@pytest.mark.parametrize(
    ("status", "body", "kind", "result"),
    [
        (200, b"<html>Sign in</html>", "text/html", FetchResult.NO_REPOSITORY),
        (401, b"", "text/plain", FetchResult.NO_REPOSITORY),
        (403, b"", "text/plain", FetchResult.NO_REPOSITORY),
        (404, b"openssl: connection refused, 429", "text/plain", FetchResult.NO_REPOSITORY),
        (500, b"", "text/plain", FetchResult.FAILED),
        (200, b"zzzz", "application/x-git-upload-pack-advertisement", FetchResult.FAILED),
    ],
)
def test_replies_that_are_not_git_fail_only_that_url(client, serve, status, body, kind, result):
    host = serve(lambda exchange: exchange.reply(status, body, Content_Type=kind))
    assert client.turn(host.clone, UNKNOWN).result is result


def test_an_odd_version_two_reply_is_retried_in_version_zero(client, serve, work):
    def garble(exchange):
        return "Git-Protocol" in exchange.headers and exchange.reply(
            200, b"00", Content_Type=RESULT
        )

    commit = work.commit("one")
    client.turn(serve(garble).clone, commit)
    assert client.has(commit)


def test_a_redirect_that_adds_dot_git_is_followed(client, serve, work):
    def add_suffix(exchange):
        if exchange.path.startswith("/repo/info/refs"):
            return exchange.reply(301, Location=exchange.path.replace("/repo/", "/repo.git/"))
        return None

    commit, host = work.commit("one"), serve(add_suffix)
    outcome = client.turn(f"{host.url}/repo", commit)
    assert (outcome.moved_to, host.log[-1]) == (host.clone, "POST /repo.git/git-upload-pack")
    assert client.has(commit)


def test_a_redirect_to_another_host_waits_for_that_hosts_turn(client, serve, work):
    commit, new = work.commit("one"), serve(address="127.0.0.3")
    old = serve(lambda exchange: exchange.reply(302, Location=new.url + exchange.path))
    outcome = client.turn(old.clone, commit)
    assert (outcome.result, outcome.moved_to, new.log) == (FetchResult.ANOTHER_TURN, new.clone, [])


@pytest.mark.parametrize(
    "target", ["file:///x/info/refs", "http://[", "http://u:p@127.0.0.2/x/info/refs"]
)
def test_a_redirect_to_an_unsafe_url_is_refused(client, serve, target):
    host = serve(lambda exchange: exchange.reply(302, Location=target))
    assert client.turn(host.clone, UNKNOWN).result is FetchResult.FORBIDDEN


def test_a_private_address_is_not_dialled(connect, serve):
    host = serve()
    client = connect(resolver=lambda *_: ["127.0.0.2"], allow_private_hosts=False)
    outcome = client.turn(host.clone.replace("127.0.0.2", "public.example"), UNKNOWN)
    assert (outcome.result, host.log) == (FetchResult.FORBIDDEN, [])
    assert "--allow-private-hosts" in outcome.detail


def test_the_checked_address_is_dialled_without_ambient_proxy_or_netrc(
    connect, serve, work, tmp_path, monkeypatch
):
    commit, host, proxy = work.commit("one"), serve(), serve(address="127.0.0.3")
    (tmp_path / "netrc").write_text("machine git.example login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", proxy.url)
    client = connect(resolver=lambda *_: ["127.0.0.2"])

    client.turn(host.clone.replace("127.0.0.2", "git.example"), commit)

    assert (client.has(commit), proxy.log) == (True, [])
    assert host.requests[0].headers["Host"].startswith("git.example:")
    assert "Authorization" not in host.requests[0].headers


def test_a_closed_port_is_unreachable(client):
    with GitHost("127.0.0.2") as host:
        url = f"{host.url}/x"
    assert client.turn(url, UNKNOWN).result is FetchResult.UNREACHABLE


def test_a_silent_host_times_out(connect, serve):
    done = threading.Event()
    outcome = connect(fetch_idle_seconds=1).turn(serve(lambda _: done.wait(60)).clone, UNKNOWN)
    done.set()
    assert outcome.result is FetchResult.TIMED_OUT


@pytest.mark.parametrize("mid_pack", [False, True])
def test_cancelling_breaks_a_wait(connect, serve, mid_pack):
    client, done = connect(fetch_idle_seconds=600), threading.Event()

    def stall(exchange):
        if mid_pack:
            start = pkt_line(b"packfile\n") + pkt_line(b"\x01PACK")
            exchange.reply(200, start, Content_Type=RESULT, Content_Length="999")
            while client.transfer.received < len(start):
                done.wait(0.01)
        client.transfer.cancel.cancel()
        return done.wait(600)

    with pytest.raises(Cancelled):
        client.turn(serve(stall).clone, UNKNOWN)
    done.set()


@pytest.mark.parametrize("header", [{"Content_Encoding": "gzip"}, {"Content_Length": "4, 5"}])
def test_malformed_http_fails_only_that_url(client, serve, header):
    host = serve(lambda exchange: exchange.reply(200, b"0000", Content_Type=RESULT, **header))
    assert client.turn(host.clone, UNKNOWN).result is FetchResult.FAILED


@pytest.mark.parametrize("failures", [1, 2])
def test_a_bad_gateway_is_not_remembered_as_a_miss(client, serve, work, failures):
    first, ancestor = work.commit("one"), work.commit("two")
    work.git("update-ref", "refs/pull/1/head", work.commit("three"))
    work.git("reset", "--hard", first)
    left = iter(range(failures, 0, -1))
    host = serve(lambda ask: ask.command == "POST" and next(left, 0) and ask.reply(502))
    memo = client.turn(host.clone, ancestor).memo
    client.turn(host.clone, ancestor, memo=memo)
    assert client.has(ancestor)
