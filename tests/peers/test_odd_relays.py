"""The real engine and real sockets, against relays that misbehave."""

import asyncio
import socket

import msgspec
import pytest
from aiohttp import web

from purgatorio.messages.notices import Released
from purgatorio.messages.requests import ClearAll
from purgatorio.nostr.event import Event
from purgatorio.peers.backoff import keeping_cancellation
from purgatorio.peers.peer_status import PeerState
from tests.support.events import Author
from tests.support.server import wait_for


def is_live(frame):
    return frame[0] == "REQ" and frame[2].get("limit") == 0


def test_paging_reaches_all_it_can_and_reports_a_crowded_second(us):
    older = [us.owner.issue(us.owner, "repo", str(n), at=n // 7) for n in range(120)]
    crowd, newer = us.issues(300, at=1000), us.issues(30)
    relay = us.relay([*older, *crowd, *newer], cap=100)
    us.start(relay)
    (gap,) = us.status(relay, PeerState.INCOMPLETE).gaps
    assert "fill a whole page" in gap
    assert (us.served(older), us.served(crowd), us.served(newer)) == (120, 100, 30)


def test_negentropy_gets_the_crowded_second_from_a_capped_relay(us):
    crowd = us.issues(300, at=1000)
    relay = us.relay(crowd, cap=100, negentropy=True)
    us.start(relay)
    us.gets(crowd)
    status = us.status(relay, PeerState.LIVE)
    assert (status.received, status.gaps) == (300, ())


@pytest.mark.parametrize("negentropy", ["notice", "error", "silence"])
def test_a_relay_without_negentropy_is_paged(us, negentropy):
    us.wait_less(glance=0.3)
    issues = us.issues(3)
    relay = us.relay(issues, negentropy=negentropy)
    us.start(relay)
    us.gets(issues)
    us.status(relay, PeerState.LIVE)
    assert sum(frame[0] == "NEG-OPEN" for frame in relay.frames) <= 3


def test_ids_that_never_arrive_keep_the_relay_incomplete(us):
    withheld, given = us.issues(2)

    def withhold(frame):
        if frame[0] == "REQ" and "ids" in frame[2]:
            found = [["EVENT", frame[1], given]] * (given.id in frame[2]["ids"])
            return [*found, ["EOSE", frame[1]]]
        return None

    relay = us.relay([withheld, given], negentropy=True, quirk=withhold)
    us.start(relay)
    assert us.status(relay, PeerState.INCOMPLETE).gaps == (
        "it lists 1 event that it has not delivered",
    )
    assert us.served([given]) == 1


def test_nonsense_and_a_missing_eose_cost_nothing_else(us):
    us.wait_less(idle=0.3)
    issues, unasked = us.issues(3), Author().event(10317)

    def garble(frame):
        if frame[0] != "REQ" or is_live(frame) or "#a" not in frame[2]:
            return None
        junk = ["", "[]", "{}", "[1,2]", '["EVENT"]', "[" * 5000, ["EOSE", "unknown"]]
        junk += [["EVENT", "unknown", unasked], ["CLOSED", "unknown", "blocked: no"]]
        found = [["EVENT", frame[1], event] for event in relay.stored(frame[2])]
        strays = [["EVENT", frame[1], 7], ["EVENT", frame[1], unasked]]
        return [*junk, *strays, *found] if found else [["EOSE", frame[1]]]

    relay = us.relay(issues, cap=2, quirk=garble)
    us.start(relay)
    us.gets(issues)
    assert us.served([unasked]) == 0 and relay.connections == 1


def test_a_forgery_does_not_stand_in_for_the_real_event(us):
    (real,) = us.issues(1)
    liar, honest = us.relay([msgspec.structs.replace(real, content="forged")]), us.relay()
    us.start(liar, honest)
    wait_for(lambda: us.has_refused(real))
    honest.publish(real)
    us.gets([real])


def test_duplicates_do_not_reach_the_engine(us):
    events = [*us.issues(20), Author().announce("elsewhere")]
    first, *others = (us.relay(events) for _ in range(3))
    us.start(first)
    us.status(first, PeerState.LIVE)
    with us.system.trace() as messages:
        us.announce(first, *others)
        for relay in others:
            assert us.status(relay, PeerState.LIVE).received >= len(events)
        submitted = [one for one in messages.drain() if one.name.startswith("SubmitEvent")]
    assert len(submitted) == 1  # The announcement.


def test_protected_events_are_dropped(us):
    protected = us.owner.event(1621, ("a", us.owner.coordinate("repo")), ("-",))
    relay = us.relay([protected, *(issues := us.issues(1))])
    us.start(relay)
    us.status(relay, PeerState.LIVE)
    assert (us.served([protected]), us.served(issues)) == (0, 1)


def test_an_early_event_that_parking_dropped_is_fetched_again_by_id(us):
    helper = Author()
    early = [helper.announce("repo", maintainers=[us.owner]), helper.state("repo", {})]
    relay = us.relay(early)
    us.start(relay)
    us.status(relay, PeerState.LIVE)
    wait_for(lambda: all(map(us.has_refused, early)))  # A refusal is recorded after its receipt.
    us.system.ask(ClearAll())  # That empties the parking too.
    us.announce(relay, maintainers=[helper])
    us.gets(early)
    assert {e.id for e in early} == {i for one in relay.requests(False) for i in one.get("ids", ())}


def test_dead_and_mute_relays_delay_no_other(us):
    with socket.create_server(("127.0.0.1", 0)) as never_accepts, socket.socket() as refuses:
        refuses.bind(("127.0.0.1", 0))
        hanging, dead = (f"ws://127.0.0.1:{s.getsockname()[1]}" for s in (never_accepts, refuses))
        mute, good = us.relay(quirk=lambda _: []), us.relay(issues := us.issues(3))
        us.start(hanging, dead, mute, good)
        us.gets(issues)
        us.status(mute, PeerState.SYNCING)
        status = us.status(dead, PeerState.DOWN)
        assert status.problem == "connection refused" and status.failures >= 1


def test_a_reconnection_resubscribes_and_fetches_only_the_overlap(us):
    us.wait_less(redial=0.05)
    relay = us.relay()
    us.start(relay)
    us.status(relay, PeerState.LIVE)
    assert not any("since" in one for one in relay.requests(live=False))
    relay.frames.clear()
    relay.events += (missed := [us.owner.sign(1111, [("A", us.owner.coordinate("repo"))])])
    relay.hang_up()
    us.gets(missed)
    us.status(relay, PeerState.LIVE)
    known_before = (one for one in relay.requests(live=False) if missed[0].id not in str(one))
    assert all("since" in one for one in known_before)
    relay.publish(*(live := us.issues(1)))
    us.gets(live)


@pytest.mark.parametrize("bare_notice", [False, True])
def test_work_that_was_rate_limited_resumes_after_the_pause(us, bare_notice):
    us.wait_less(pause=0.2, glance=0.3)
    complaints = []

    def complain_once(frame):
        if is_live(frame) and "#a" in frame[2] and not complaints:
            complaints.append(frame)
            return [
                ["NOTICE", "Slow down"] if bare_notice else ["CLOSED", frame[1], "rate-limited"]
            ]
        return None

    relay = us.relay(issues := us.issues(1), negentropy=True, quirk=complain_once)
    us.start(relay)
    us.gets(issues)
    relay.publish(*(live := [us.owner.event(1111, ("A", us.owner.coordinate("repo")))]))
    us.gets(live)
    assert complaints and relay.connections == 1


def test_a_challenge_is_answered_with_the_operator_key(us):
    proofs = []

    def demand(frame):
        if frame[0] == "AUTH":
            proofs.append(msgspec.convert(frame[1], Event))
            return [["OK", frame[1]["id"], True, ""]]
        if frame[0] == "REQ" and not proofs:
            return [["AUTH", "riddle"], ["CLOSED", frame[1], "auth-required: who is it?"]]
        return None

    relay = us.relay(issues := us.issues(1), quirk=demand)
    us.start(relay)
    us.gets(issues)
    proofs[0].verify()
    assert proofs[0].pubkey == us.operator.pubkey
    assert proofs[0].tags == (("relay", relay.ws), ("challenge", "riddle"))


@pytest.mark.parametrize(("reason", "tries"), [("blocked: no", 1), ("auth-required: no", 2)])
def test_a_refusal_parks_only_its_own_filters(us, reason, tries):
    us.wait_less(glance=0.3)

    def refuse(frame):
        is_broad = frame[0] == "REQ" and 30617 in frame[2].get("kinds", ())
        return [["CLOSED", frame[1], reason]] if is_broad else None

    relay = us.relay(issues := us.issues(1), quirk=refuse)
    us.start(relay)
    us.gets(issues)
    assert us.status(relay, PeerState.INCOMPLETE).problem == reason
    assert sum(30617 in one.get("kinds", ()) for one in relay.requests(live=True)) == tries


@pytest.mark.parametrize("limit", ["max_subscriptions", "hidden_subscriptions"])
def test_a_relay_with_few_subscriptions_and_filters_still_yields_everything(us, limit):
    def one_filter(frame):
        too_many = frame[0] == "REQ" and len(frame) > 3
        return [["CLOSED", frame[1], "invalid: too many filters"]] if too_many else None

    issues = us.issues(5)
    events = [*issues, *map(us.owner.reply, issues)]
    relay = us.relay(events, quirk=one_filter, **{limit: 4})
    us.start(relay)
    us.gets(events)
    us.status(relay, PeerState.LIVE)
    assert relay.most_open <= 4


def test_a_relay_that_counts_filters_as_strfry_does_is_watched_live(us):
    def count(frame):
        reason = f"filter validation failed: invalid number of filters: {len(frame) - 2}"
        is_over = frame[0] == "REQ" and len(frame) > 5
        return [["CLOSED", frame[1], f"ERROR: bad req: {reason}"]] if is_over else None

    relay = us.relay(issues := us.issues(120), negentropy=True, quirk=count)
    us.start(relay)
    us.gets(issues)
    us.restart_sync()
    us.status(relay, PeerState.LIVE)
    relay.publish(reply := us.owner.reply(issues[0]))
    us.gets([reply])


@pytest.mark.parametrize("stated", [{"max_message_length": 16384}, {}], ids=["stated", "learnt"])
def test_no_message_is_longer_than_a_relay_takes(us, stated):
    issues = us.issues(300)
    relay = us.relay(issues, negentropy=True, longest=16384, **stated)
    us.start(relay)
    us.gets(issues)
    relay.publish(reply := us.owner.reply(issues[0]))
    us.gets([reply])
    us.status(relay, PeerState.LIVE)
    # A relay that hangs up on unread data resets the connection, which can swallow its reason.
    assert relay.connections in ((1,) if stated else (2, 3, 4))


def test_only_the_operator_can_name_a_private_relay(us):
    named, private, target = us.relay(), us.relay(), us.relay()
    by_name = f"ws://localhost:{private.port}"
    location = {"Location": f"http://127.0.0.1:{target.port}"}
    named.pages["/moved"] = lambda: web.Response(status=302, headers=location)
    moved = f"{named.ws}/moved"
    us.start(private, by_name, moved, allow_private_hosts=False, bootstrap_relay=named.ws)
    us.status(named, PeerState.LIVE)
    for url in (private, by_name, moved):
        assert "private address" in us.status(url, PeerState.DOWN).problem
    assert private.connections == target.connections == 0


def test_an_answer_that_is_broken_off_is_a_gap(us):
    issues = us.issues(5, at=1000)

    def break_off(frame):
        wanted = frame[2] if frame[0] == "REQ" else {}
        if "#a" in wanted and wanted.get("limit") and wanted.get("until", 1000) >= 1000:
            return [["EVENT", frame[1], issues[0]], ["CLOSED", frame[1], "error: query timed out"]]
        return None

    relay = us.relay(issues, quirk=break_off)
    us.start(relay)
    assert "broke off" in us.status(relay, PeerState.INCOMPLETE).gaps[0]


def test_ephemeral_events_are_not_passed_on(us):
    relay = us.relay()
    us.start(relay)
    us.status(relay, PeerState.LIVE)
    fleeting = us.owner.event(20001, ("a", us.owner.coordinate("repo")))
    (issue,) = us.issues(1)
    with us.system.subscribe(Released) as releases:
        relay.publish(fleeting, issue)
        assert releases.get(30).event == issue


def test_a_failure_during_cancellation_does_not_swallow_it():
    async def fail_when_cancelled():
        try:
            await asyncio.Event().wait()
        finally:
            raise ConnectionError

    async def work(started):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fail_when_cancelled())
            await asyncio.sleep(0)
            started.set()

    async def cancel():
        started = asyncio.Event()
        task = asyncio.create_task(keeping_cancellation(work(started)))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancel())


def test_a_relay_that_has_let_go_of_what_we_refused_stays_live(us):
    early = Author().state("repo", {})
    relay = us.relay([early])
    us.start(relay)
    wait_for(lambda: us.has_refused(early))
    us.status(relay, PeerState.LIVE)
    relay.events.clear()
    us.announce(relay, maintainers=[Author()])
    wait_for(lambda: any(early.id in one.get("ids", ()) for one in relay.requests(live=False)))
    assert us.status(relay, PeerState.LIVE).gaps == ()
