import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import wait_for

HELD = "purgatory: won't be served until git data arrives"


@pytest.fixture(scope="module")
def owner(server, tmp_path_factory):
    """Has the repository `demo`, for events to refer to."""
    author, work = Author(), Work(tmp_path_factory.mktemp("owner") / "work")
    work.commit("first")
    server.host_repository(author, "demo", work)
    return author


@pytest.fixture
def about(owner):
    return ("a", owner.coordinate("demo"))


def by(author, **more):
    return {"authors": [author.pubkey], **more}


def verdict(client, event):
    accepted, message = client.publish(event)
    return accepted, message.partition(":")[0]


def live_ids(client, name):
    """What has come live so far. A query's answer follows whatever was sent before it."""
    client.query({"ids": []})
    frames, client.skipped = client.skipped, []
    return [frame[2]["id"] for frame in frames if frame[:2] == ["EVENT", name]]


def test_each_outcome_has_its_prefix(server, client, alice, about):
    issue, now = alice.event(1621, about), int(time.time())
    assert client.publish(issue) == (True, "")
    assert verdict(client, issue) == (True, "duplicate")
    announcement = server.announcement(alice, "new")
    assert client.publish(announcement) == (True, HELD)
    assert client.publish(announcement) == (True, "duplicate: in purgatory")
    invalid = [
        msgspec.structs.replace(alice.event(1621, about), content="forged"),
        msgspec.structs.replace(alice.event(1621, about), sig=issue.sig),
        msgspec.to_builtins(alice.event(1621, about)) | {"kind": "1621"},
        {"id": "short"},
        alice.event(1621, about, at=now + 3600),
        alice.event(1621, about, ("expiration", str(now - 1))),
        alice.event(1621, about, content="x" * (2 << 20)),
        alice.event(1621, about, content="," * (2 << 20)),
        alice.state("unannounced", "1" * 40),
        alice.event(22242, about),
    ]
    blocked = [alice.event(1), alice.announce("elsewhere", "https://other.invalid/x.git")]
    assert [verdict(client, event) for event in invalid] == [(False, "invalid")] * len(invalid)
    assert [verdict(client, event) for event in blocked] == [(False, "blocked")] * len(blocked)
    assert client.ids(by(alice)) == [issue.id]


def test_a_large_patch_comes_back_unchanged(client, alice, about):
    patches = [alice.event(1617, about, content='é\n"\\' + "x" * 150 * 1024) for _ in range(20)]
    assert {client.publish(patch) for patch in patches} == {(True, "")}
    assert [msgspec.convert(e, type(patches[0])) for e in client.query(by(alice))] == patches[::-1]


@pytest.mark.parametrize(
    ("frame", "start"),
    [
        ("not json", ["NOTICE"]),
        ("[]", ["NOTICE"]),
        ("{}", ["NOTICE"]),
        ("[1]", ["NOTICE"]),
        ("[" * 100_000, ["NOTICE"]),
        (b'["\xff"]', ["NOTICE"]),
        ('["DANCE"]', ["NOTICE"]),
        ('["EVENT"]', ["NOTICE"]),
        ('["EVENT", 5]', ["NOTICE"]),
        ('["EVENT", {"id": "x"}, 5]', ["OK", "x", False]),
        ('["AUTH", {"id": "x"}]', ["OK", "x", False]),
        ('["CLOSE", 5]', ["NOTICE"]),
        ('["REQ", 5, {}]', ["NOTICE"]),
        ('["REQ", "\\ud800", {}]', ["NOTICE"]),
        ('["REQ", "", {}]', ["CLOSED", ""]),
        ('["REQ", "s"]', ["CLOSED", "s"]),
        ('["REQ", "s", {"since": 1.5}]', ["CLOSED", "s"]),
        ('["REQ", "s", {"since": 1e999}]', ["CLOSED", "s"]),
        ('["REQ", "s"' + ",{}" * 300_000 + "]", ["CLOSED", "s"]),
        ('["COUNT", "s", {"ids": ["abc"]}]', ["CLOSED", "s"]),
        ('["NEG-OPEN", "s", {}, "zz"]', ["NEG-ERR", "s"]),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_frame_is_answered_and_the_connection_survives(client, frame, start):
    client.send_raw(frame)
    *answer, reason = client.receive()
    assert answer == start
    assert reason.startswith("invalid: ")
    assert client.query({"ids": []}) == client.skipped == []


def test_results_come_newest_first_once_each_and_limits_are_per_filter(
    server, client, alice, about
):
    old, *tied = [alice.event(1621, about, content=str(n), at=min(n, 1)) for n in range(4)]
    new = alice.event(1111, about, at=2)
    server.publish(old, new, *tied)
    order = [new.id, *sorted(event.id for event in tied), old.id]
    assert client.ids(by(alice), by(alice, kinds=[1621])) == order
    assert client.ids(by(alice, limit=2), by(alice, until=0, limit=1)) == [*order[:2], old.id]
    assert client.count(by(alice, limit=1), by(alice, kinds=[1621])) == 5
    assert client.ids(by(alice, kinds=[])) == []
    assert client.ids(by(alice, since=2, until=10**30, search="ignored")) == [new.id]


def test_subscriptions_go_live_can_be_replaced_and_end(server, client, alice, about):
    server.publish(alice.event(1621, about))
    assert client.subscribe("s", by(alice, limit=0)) == []
    own, ephemeral = alice.event(1621, about), alice.event(20001, about)
    client.publish(own)
    server.publish(ephemeral)
    assert live_ids(client, "s") == [own.id, ephemeral.id]
    assert not server.serves(ephemeral)

    client.subscribe("s", by(alice, kinds=[1111]))
    server.publish(alice.event(1621, about), comment := alice.event(1111, about))
    assert live_ids(client, "s") == [comment.id]

    client.send("CLOSE", "s")
    client.publish(alice.event(1111, about))
    assert live_ids(client, "s") == []


def test_no_event_falls_between_stored_and_live(server, client, alice, about):
    events = [alice.event(1621, about) for _ in range(150)]
    with ThreadPoolExecutor() as threads:
        publishing = threads.submit(server.publish, *events)
        wait_for(lambda: client.count(by(alice)))
        seen = {str(n): {e["id"] for e in client.subscribe(str(n), by(alice))} for n in range(30)}
        publishing.result()
    client.query({"ids": []})
    for _, name, event in client.skipped:
        seen[name].add(event["id"])
    assert list(seen.values()) == [{event.id for event in events}] * 30


def test_frames_sent_without_waiting_take_effect_in_order(server, client, alice):
    events = [
        server.announcement(alice, "eager"),
        alice.state("eager", {}),
        *(alice.event(10317, at=at) for at in (1, 2)),
    ]
    issues = [alice.event(1621, ("e", events[1].id), content=str(n)) for n in range(600)]
    events += [*issues, alice.delete(issues[0]), alice.reply(issues[1])]
    for event in events:
        client.send("EVENT", event)
    assert client.count(by(alice, kinds=[1621, 1111])) == 600
    assert sorted(frame[:3] for frame in client.skipped) == sorted(
        ["OK", e.id, True] for e in events
    )
    assert len(client.query(by(alice, limit=20_000))) == 600 + 3


def test_held_events_are_invisible_until_the_push(server, client, alice, work):
    client.subscribe("s", by(alice))
    announcement = server.announcement(alice, "demo")
    state = alice.state("demo", work.refs())
    assert server.publish(announcement, state) == HELD
    assert verdict(client, alice.issue(alice, "demo")) == (False, "blocked")
    assert (live_ids(client, "s"), client.ids(by(alice)), client.count(by(alice))) == ([], [], 0)
    work.git("push", server.clone_url(alice, "demo"), "main")
    assert live_ids(client, "s") == [announcement.id, state.id]


def test_relations_count_in_both_directions(client, alice, about):
    note = alice.event(1, content="quoted")
    assert verdict(client, note) == (False, "blocked")
    issue = alice.event(1621, ("e", "0" * 64), about, ("q", note.id))
    assert {client.publish(event) for event in (issue, note, alice.reply(note))} == {(True, "")}
    assert verdict(client, alice.event(1, ("p", alice.pubkey))) == (False, "blocked")


def test_only_the_newest_version_is_served(client, alice, about):
    old, new = (alice.event(30023, ("d", "x"), about) for _ in range(2))
    assert [verdict(client, e) for e in (old, new, old)] == [
        (True, ""),
        (True, ""),
        (True, "duplicate"),
    ]
    assert client.ids(by(alice)) == [new.id]


def test_only_the_author_deletes(server, client, alice, bob, about):
    issue = alice.event(1621, about)
    server.publish(issue, bob.delete(issue))
    assert server.serves(issue)
    server.publish(deletion := alice.delete(issue))
    assert client.ids(by(alice)) == [deletion.id]
    assert verdict(client, issue) == (False, "blocked")


def test_a_request_to_vanish_must_name_us(server, client, alice, about):
    issue = alice.event(1621, about)
    server.publish(issue, alice.event(62, ("relay", "wss://other.invalid")))
    assert server.serves(issue)
    server.publish(alice.event(62, ("relay", server.ws)))
    assert not server.serves(issue)
    assert verdict(client, issue) == (False, "blocked")


def test_an_event_is_hidden_once_it_expires(server, client, alice, about):
    lasting = alice.event(1621, about, ("expiration", str(int(time.time()) + 3600)))
    server.publish(lasting)
    wait_for(
        lambda: client.publish(alice.event(1621, about, ("expiration", str(int(time.time()) + 1))))[
            0
        ]
    )
    wait_for(lambda: client.ids(by(alice)) == [lasting.id])
    assert client.count(by(alice)) == 1


def test_a_protected_event_needs_its_author_authenticated(server, client, alice, bob, about):
    def proof(author, challenge, relay=server.ws, age=0, kind=22242):
        tags = [("relay", relay), ("challenge", challenge)]
        event = author.event(kind, *tags, at=int(time.time()) - age)
        client.send("AUTH", event)
        return client.expect("OK", event.id)[2]

    protected = alice.event(1621, about, ("-",))
    client.subscribe("s", {"kinds": [22242]})
    client.send("EVENT", protected)
    (verb, challenge), refusal = client.receive(), client.receive()
    assert (verb, refusal[2], refusal[3].partition(":")[0]) == ("AUTH", False, "auth-required")

    assert not proof(alice, "another challenge")
    assert not proof(alice, challenge, relay="wss://other.invalid")
    assert not proof(alice, challenge, age=700)
    assert not proof(alice, challenge, kind=1)
    forged = bob.event(22242, ("relay", server.ws), ("challenge", challenge), at=int(time.time()))
    client.send("AUTH", msgspec.structs.replace(forged, pubkey=alice.pubkey))
    assert client.expect("OK")[2] is False

    assert proof(bob, challenge)
    assert verdict(client, protected) == (False, "restricted")
    assert proof(alice, challenge)
    assert client.publish(protected) == (True, "")
    assert live_ids(client, "s") == client.ids({"kinds": [22242]}) == []
    with server.connect() as other:
        assert verdict(other, alice.event(1621, about, ("-",))) == (False, "auth-required")


def test_a_subscriber_that_reads_nothing_is_dropped_and_stalls_nobody(server, client, alice, about):
    with server.connect() as slow:
        for number in range(20):
            slow.subscribe(str(number), by(alice))
        client.subscribe("s", by(alice))
        events = [alice.event(20001, about, content="x" * 150_000) for _ in range(12)]
        assert {client.publish(event) for event in events} == {(True, "")}
        assert live_ids(client, "s") == [event.id for event in events]
        with pytest.raises(ConnectionError):
            for _ in range(20 * len(events)):
                slow.receive()


def test_an_answer_that_is_read_and_sent_in_pieces_keeps_its_order(server, client, alice, url):
    issues = [alice.issue(alice, "demo", "x" * 30_000) for _ in range(50)]
    server.publish(*issues)
    found = client.ids({"authors": [alice.pubkey], "kinds": [1621]})
    assert found == [issue.id for issue in reversed(issues)]
