"""`mirror` with relays as its sources."""

import json
import shutil
import socket
import ssl
import subprocess
from types import SimpleNamespace
from urllib.parse import quote

import msgspec
import pytest
from aiohttp import web

from purgatorio.cli.demo.host import GitHost
from purgatorio.errors import PurgatorioError
from purgatorio.mirror.sources import parse_sources
from purgatorio.nostr.bech32 import encode
from purgatorio.store.database import reading
from purgatorio.store.records import is_served
from tests.peers.relay import OddRelay
from tests.support.cli import COMMAND, purgatorio
from tests.support.events import Author
from tests.support.git import Work, git, try_git
from tests.support.server import UNHURRIED, Server, wait_for

ALICE = Author()
NAME = "my repo"


def naddr(owner, identifier, *relays, kind=30617):
    records = [(0, identifier.encode()), *((1, relay.encode()) for relay in relays)]
    records += [(2, bytes.fromhex(owner.pubkey)), (3, kind.to_bytes(4))]
    return encode("naddr", b"".join(bytes([t, len(value)]) + value for t, value in records))


def mirror(tmp_path, *arguments, status=0):
    common = ("--data", tmp_path / "data", "--allow-private-hosts", "--json")
    done = purgatorio("mirror", *arguments, *common)
    assert done.returncode == status, done
    return json.loads(done.stdout or "null"), done.stderr


def ids(*events):
    return sorted(event.id for event in events)


def tip(tmp_path, owner, name):
    path = tmp_path / "data" / "git" / owner.npub / f"{name}.git"
    return try_git(tmp_path, "--git-dir", path, "rev-parse", "--verify", "main").stdout.strip()


@pytest.mark.parametrize(
    ("text", "owner", "identifier", "relays"),
    [
        (f"nostr://{ALICE.npub}/a.example/my%20repo", ALICE.pubkey, NAME, ["wss://a.example"]),
        (f"nostr://{ALICE.npub}/ws%3A%2F%2Fa%3A81/x", ALICE.pubkey, "x", ["ws://a:81"]),
        (f"nostr://{ALICE.npub}/ws://a:81/x/", ALICE.pubkey, "x", ["ws://a:81"]),
        (f"nostr://{ALICE.npub}/x", ALICE.pubkey, "x", []),
        (f"nostr://{naddr(ALICE, NAME, 'ws://a')}", ALICE.pubkey, NAME, ["ws://a"]),
        (f"nostr:{naddr(ALICE, NAME)}", ALICE.pubkey, NAME, []),
        (naddr(ALICE, NAME, "ws://a", "ftp://x", "b"), ALICE.pubkey, NAME, ["ws://a", "wss://b"]),
        ("nostr://Bob@b.example/a.example/x", "bob@b.example", "x", ["wss://a.example"]),
        ("nostr://b.example/x", "_@b.example", "x", []),
        (ALICE.npub, ALICE.pubkey, None, []),
    ],
    ids=range(10),
)
def test_forms(text, owner, identifier, relays):
    (target,) = parse_sources([text], ["ws://extra"]).targets
    assert (str(target.owner), target.identifier) == (owner, identifier)
    assert list(map(str, target.relays)) == [*relays, "ws://extra"]


@pytest.mark.parametrize(
    ("text", "relays", "complaint"),
    [
        (ALICE.npub, [], "add --relay"),
        (ALICE.npub[:-6] + "qqqqqq", ["a"], "checksum"),
        (naddr(ALICE, "x", "a", kind=30023), [], "kind 30023"),
        (f"nostr://{ALICE.npub}/a/%2E%2E", [], "identifier"),
        (f"nostr://{ALICE.npub}/a/%ff", [], "decode"),
        ("nostr://", [], "expected nostr://NADDR"),
        ("nostr://a&b@c.example/x", [], "NIP-05"),
        ("https://a.example/x.git", [], "expected a file"),
        ("wss://", [], "not a relay"),
        (ALICE.npub, ["https://a"], "not a relay"),
        ("events.json", ["a"], "--relay says where"),
    ],
    ids=range(11),
)
def test_bad_sources(text, relays, complaint):
    with pytest.raises(PurgatorioError, match=complaint):
        parse_sources([text], relays)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`index` has only the owner's announcements; the rest is on the relay that they name."""
    work = Work(tmp_path_factory.mktemp("world") / "work")
    commit, helper, stranger = work.commit("one"), Author(), Author()
    with GitHost("127.0.0.1") as host, OddRelay(negentropy=True) as home, OddRelay() as index:
        clone = host.add("work", work.git_dir)
        own = [
            ALICE.announce(NAME, clone, relays=[home.ws], maintainers=[helper]),
            ALICE.announce("stateless", relays=[home.ws]),
        ]
        issue = stranger.issue(ALICE, NAME)
        reply = helper.reply(issue)
        repository = [
            *(own[0], helper.announce(NAME, clone, maintainers=[ALICE])),
            *(helper.state(NAME, commit), issue, reply),
            stranger.event(7, ("e", reply.id)),
            stranger.pull_request(helper, NAME, commit),
        ]
        foreign = [
            stranger.announce(NAME, clone, maintainers=[ALICE]),
            stranger.state(NAME, {}),
            stranger.announce("fork", clone, tags=[("a", ALICE.coordinate(NAME))]),
            stranger.issue(stranger, NAME),
        ]
        index.publish(*own)
        home.publish(own[1], *repository, *foreign)
        yield SimpleNamespace(**locals())


def test_one_repository_comes_with_its_co_maintainers_and_discussion(world, tmp_path):
    source = f"nostr://{ALICE.npub}/{quote(world.index.ws, safe='')}/{quote(NAME)}"
    report, _ = mirror(tmp_path, source)
    assert report == {"released": ids(*world.repository), "held": [], "rejected": [], "ignored": []}
    assert tip(tmp_path, ALICE, NAME) == world.commit
    assert not (tmp_path / "data" / "git" / world.stranger.npub).exists()

    world.home.frames.clear()
    assert mirror(tmp_path, naddr(ALICE, NAME, world.index.ws))[0] == report
    downloaded = {i for one in world.home.requests(live=False) for i in one["ids"]}
    assert downloaded.isdisjoint(report["released"])


def test_an_npub_brings_all_its_repositories(world, tmp_path):
    report, _ = mirror(tmp_path, ALICE.npub, "--relay", world.index.ws)
    assert report["released"] == ids(*world.repository, world.own[1])


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_nip05_name_gives_the_key_and_the_relays(world, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with OddRelay(world.own, tls=tls) as site:
        document = {"names": {"alice": ALICE.pubkey}, "relays": {ALICE.pubkey: [site.ws]}}
        site.pages["/.well-known/nostr.json"] = lambda: web.json_response(document)
        source = f"nostr://alice@127.0.0.1:{site.port}/{quote(NAME)}"
        assert "certificate is not trusted" in mirror(tmp_path, source, status=2)[1]
        report, _ = mirror(tmp_path, source, "--ca-file", tmp_path / "ca.pem")
    assert report["released"] == ids(*world.repository)


@pytest.fixture
def dead():
    with socket.socket() as refuses:
        refuses.bind(("127.0.0.1", 0))
        yield f"ws://127.0.0.1:{refuses.getsockname()[1]}"


def test_a_relay_that_cannot_be_read_is_named_and_an_empty_one_is_no_error(tmp_path, dead):
    def refuse(frame):
        return [["CLOSED", frame[1], "restricted: members only"]] if frame[0] == "REQ" else None

    with OddRelay() as empty, OddRelay(quirk=refuse) as closed:
        report, said = mirror(tmp_path, dead, closed.ws, empty.ws, status=2)
        assert report is None and empty.ws not in said
        assert f"cannot read {dead}: connection refused" in said
        assert f"cannot read {closed.ws}: restricted: members only" in said
        assert mirror(tmp_path, empty.ws)[0]["released"] == []
        assert "found no repository" in mirror(tmp_path, naddr(ALICE, "x", empty.ws), status=2)[1]


def test_a_repository_whose_relays_are_down_does_not_pass_for_empty(tmp_path, dead):
    with OddRelay([announcement := ALICE.announce("x", relays=[dead])]) as index:
        report, said = mirror(tmp_path, naddr(ALICE, "x", index.ws), status=2)
        assert [held["id"] for held in report["held"]] == [announcement.id] and dead in said
        index.publish(ALICE.announce("x", relays=[dead, index.ws]))
        report, said = mirror(tmp_path, naddr(ALICE, "x", index.ws))
        assert len(report["released"]) == 1 and dead in said


def test_gaps_and_forgeries_are_reported(tmp_path):
    crowd = [ALICE.issue(ALICE, "x", str(n), at=1000) for n in range(30)]
    with OddRelay([ALICE.announce("x"), ALICE.issue(ALICE, "x"), *crowd], cap=10) as relay:
        report, said = mirror(tmp_path, relay.ws, status=1)
        assert len(report["released"]) == 12 and "Incomplete: " in said
        relay.events[1:] = [msgspec.structs.replace(crowd[0], content="forged")]
        (rejected,) = mirror(tmp_path, relay.ws, status=1)[0]["rejected"]
        assert (rejected["id"], rejected["source"]) == (crowd[0].id, relay.ws)


def test_follow_then_serve_moves_off_another_server(tmp_path):
    owner, work = Author(), Work(tmp_path / "work")
    commit = work.commit("one")
    with Server(tmp_path / "old", host="127.0.0.2", **UNHURRIED) as old:
        old.host_repository(owner, "first", work)
        arguments = [old.ws, "--follow", "--json", "--allow-private-hosts", "--data", "data"]
        command = [*COMMAND, "mirror", *arguments]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as follower:
            try:
                wait_for(lambda: tip(tmp_path, owner, "first") == commit)
                old.publish(issue := owner.issue(owner, "first"), reply := owner.reply(issue))
                commit = work.commit("two")
                old.push(owner, "first", work)
                old.host_repository(owner, "second", work)
                wait_for(lambda: {tip(tmp_path, owner, n) for n in ("first", "second")} == {commit})
                with reading(tmp_path / "data" / "events.sqlite") as database:
                    wait_for(lambda: is_served(database, reply.id))
            finally:
                follower.terminate()
            report = json.load(follower.stdout)
        assert follower.returncode == 0 and {issue.id, reply.id} < set(report["released"])

    with Server(tmp_path / "data", host=old.host, port=old.port) as new:
        assert new.serves(issue) and new.serves(reply)
        commit = work.commit("three")
        new.push(owner, "first", work)
        git(tmp_path, "clone", new.clone_url(owner, "first"), "clone")
        assert git(tmp_path / "clone", "rev-parse", "HEAD") == commit
