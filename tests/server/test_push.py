import gzip
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.wire import ZERO, commands, pack, pkt, post
from tests.support.git import git, refs_of, try_git

MAIN = "refs/heads/main"


@pytest.fixture
def hosted(server, alice, url):
    return lambda: refs_of(server.repository(alice, "demo"))


@pytest.fixture
def send(server, alice, url):
    return lambda *more: post(server, server.path(alice, "demo"), "receive-pack", *more)


def refusal(work, *arguments):
    done = try_git(work.path, "push", *arguments)
    assert done.returncode != 0
    assert "authorisation failed: " in done.stderr
    return done.stderr


def test_events_are_served_when_the_push_returns(server, alice, work):
    events = server.host_repository(alice, "demo", work)
    assert all(map(server.serves, events))
    assert git(server.repository(alice, "demo"), "symbolic-ref", "HEAD") == MAIN


def test_a_push_without_a_state_is_refused(server, alice, work):
    server.publish(server.announcement(alice, "demo"))
    assert "no maintainer has signed" in refusal(work, server.clone_url(alice, "demo"), "main")
    assert not any((server.repository(alice, "demo") / "objects/pack").iterdir())


def test_a_push_must_arrive_at_exactly_the_signed_refs(server, alice, work, url, hosted):
    before, signed = hosted(), work.commit("signed")
    server.publish(state := alice.state("demo", {MAIN: signed, "refs/heads/next": signed}))
    unsigned = work.commit("unsigned")
    whole = (f"{signed}:{MAIN}", f"{signed}:refs/heads/next")

    assert f"{MAIN} would be {unsigned} but is signed as {signed}" in refusal(work, url, "main")
    assert "refs/heads/next would be absent" in refusal(work, url, whole[0])
    assert "refs/tags/extra" in refusal(work, url, *whole, "main:refs/tags/extra")
    assert "only branches, tags" in refusal(work, url, *whole, "main:refs/notes/x")
    assert "only branches, tags" in refusal(work, url, *whole, "main:refs/nostr/abc")
    refusal(work, url, "main", f"main:refs/nostr/{'1' * 64}")
    assert (hosted(), server.serves(state)) == (before, False)

    work.git("push", url, *whole)
    assert server.serves(state)


def test_forcing_tagging_and_deleting(server, alice, work, hosted):
    work.git("commit", "--amend", "--message", "Rewritten")
    work.git("tag", "--annotate", "--message", "One", "v1")
    server.push(alice, "demo", work)
    assert hosted() == work.refs()
    work.git("switch", "--create", "other")
    work.commit("other")
    work.git("branch", "--delete", "main")
    server.push(alice, "demo", work)
    assert hosted() == work.refs()


def test_an_older_held_state_may_be_pushed_but_not_an_outranked_one(
    server, alice, work, url, hosted
):
    older, newer = work.commit("older"), work.commit("newer")
    stale = work.git("commit-tree", "-m", "Stale", "HEAD^{tree}")
    server.publish(*(alice.state("demo", tip) for tip in (stale, older, newer)))
    work.git("push", url, f"{older}:{MAIN}")
    assert hosted() == {MAIN: older}
    refusal(work, "--force", url, f"{stale}:{MAIN}")


def test_a_maintainers_push_aligns_every_sibling(server, alice, bob, work):
    server.host_repository(alice, "demo", work, maintainers=[bob])
    work.commit("by bob")
    server.host_repository(bob, "demo", work, maintainers=[alice])
    assert refs_of(server.repository(alice, "demo")) == work.refs()


def test_a_large_push_and_its_refusal_stream(server, alice, work, url, hosted, tmp_path):
    work.commit(os.urandom(3 << 20), "large")
    assert MAIN in refusal(work, url, "main")
    server.push(alice, "demo", work)
    git(tmp_path, "clone", url, "copy")
    assert (tmp_path / "copy/large").read_bytes() == (work.path / "large").read_bytes()


def test_thin_packs_and_shallow_senders(server, alice, work, url, hosted, tmp_path):
    text = "".join(f"line {number}\n" for number in range(5000))
    work.commit(text)
    server.push(alice, "demo", work)
    git(tmp_path, "clone", "--depth=1", url, "shallow")
    (tmp_path / "shallow/README").write_text(text + "more\n")
    git(tmp_path / "shallow", "commit", "--all", "--message", "More")
    tip = git(tmp_path / "shallow", "rev-parse", "HEAD")
    server.publish(alice.state("demo", tip))
    git(tmp_path / "shallow", "push", "--thin")
    assert hosted() == {MAIN: tip}
    git(server.repository(alice, "demo"), "fsck", "--strict")


def test_pushes_side_by_side(work, url, hosted):
    wanted = {f"refs/nostr/{os.urandom(32).hex()}": work.commit(str(n)) for n in range(6)}
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda name: work.git("push", url, f"{wanted[name]}:{name}"), wanted))
    assert wanted.items() <= hosted().items()


def test_the_probe_and_satisfied_commands_change_nothing(work, send, hosted):
    before = hosted()
    assert send(b"0000") == b""
    satisfied = commands(
        (MAIN, before[MAIN]), ("refs/heads/gone", ZERO), capabilities="report-status"
    )
    report = pkt("unpack ok\n") + pkt(f"ok {MAIN}\n") + pkt("ok refs/heads/gone\n") + b"0000"
    assert send(satisfied + b"whatever follows") == report
    assert hosted() == before


def test_zero_to_zero_deletes_nothing(send, hosted):
    before = hosted()
    answer = send(pkt(f"{ZERO} {ZERO} {MAIN}\0report-status\n") + b"0000")
    assert (answer, hosted()) == (pkt("unpack ok\n") + pkt(f"ok {MAIN}\n") + b"0000", before)


def test_a_refusal_is_framed_as_the_client_asked(send):
    banded = send(commands((MAIN, ZERO), capabilities="side-band-64k"))
    assert banded.startswith(b"%04x\3authorisation failed: " % (len(banded) - 4))
    assert banded.endswith(b"\n0000")
    plain = send(commands(("refs/not found", "1" * 40), capabilities="report-status"))
    assert plain.startswith(b"%04xERR authorisation failed: " % len(plain))
    assert b"not found" not in plain


def test_unreadable_commands_are_refused(send, hosted):
    before = hosted()
    causes = {
        b"": b"ends in the middle",
        b"00ffshort": b"ends in the middle",
        b"zzzz": b"bad pkt-line length",
        b"+00a": b"bad pkt-line length",
        b"0001": b"bad pkt-line length",
        b"ffff": b"bad pkt-line length",
        pkt("--option\n") + b"0000": b"cannot read the command",
        pkt("push-cert\0report-status\n") + b"0000": b"push certificates",
        commands(("refs/heads/../../config", "1" * 40)): b"only branches",
        commands((MAIN, before[MAIN]), (MAIN, ZERO)): b"twice",
        commands(*[("refs/heads/" + "x" * 60_000, ZERO)] * 80): b"longer than 4 MiB",
    }
    for body, cause in causes.items():
        answer = send(body)
        assert b"authorisation failed: " in answer
        assert cause in answer
    assert hosted() == before


def test_a_bad_pack_releases_nothing_and_leaves_nothing(server, alice, work, send, hosted):
    before, tip = hosted(), work.commit("second")
    server.publish(state := alice.state("demo", tip))
    opening, good = commands((MAIN, tip)), pack(work, tip)
    packs = server.repository(alice, "demo") / "objects/pack"
    files = set(packs.iterdir())
    wrong = [b"", b"garbage", good[:-30], pack(work), pack(work, tip, history=False)]
    for data in wrong:
        assert b"\3push failed: " in send(opening + data)
    assert (hosted(), set(packs.iterdir()), server.serves(state)) == (before, files, False)
    assert [path.name for path in (server.data / "tmp").iterdir()] == ["empty.git"]

    assert b"unpack ok" in send(iter([gzip.compress(opening + good)]), {"Content-Encoding": "gzip"})
    assert server.serves(state)


def test_damaged_refs_are_named_to_the_pusher(server, alice, work, url):
    file = server.repository(alice, "demo") / "packed-refs"
    file.write_text("nonsense\n")
    assert "refs are damaged" in try_git(work.path, "push", url, "main").stderr
