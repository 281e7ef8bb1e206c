"""The sync queue and its hunts."""

from itertools import accumulate, pairwise, permutations

import pytest

from purgatorio import (
    Activity,
    ClearAll,
    CountHeld,
    Dropped,
    DropReason,
    EnqueueSync,
    Explain,
    FetchResult,
    GetQueueSize,
    HasPendingEvents,
    HoldEvent,
    HoldPlaceholder,
    HuntEnded,
    Origin,
    PurgatorioError,
    RemoveFromQueue,
    RepoAddress,
    Standing,
)
from purgatorio.actors.fetching.hunts import Hunts
from purgatorio.actors.fetching.queue import MAX_BEGINNING
from purgatorio.actors.flows import Flows
from purgatorio.settings import Settings
from tests.actors.conftest import HERE, listing_us

A, B, C = (f"https://{name}.example/repo.git" for name in "abc")


def test_enqueueing_again_resets_attempts_and_takes_the_sooner_time(engine, alice):
    state = alice.state("repo", "1" * 40)
    engine.ask(HoldEvent(alice.announce("repo", A), 60))
    engine.ask(HoldEvent(state, 60))
    engine.advance(60 + 20 + 40)
    assert engine.hunts("repo") == [False] * 3
    assert (engine.entry("repo").attempts, engine.entry("repo").due_in) == (3, 80)

    engine.ask(EnqueueSync("repo", 10))
    engine.ask(EnqueueSync("repo", 500))

    assert engine.ask(GetQueueSize()) == 1
    assert (engine.entry("repo").attempts, engine.entry("repo").due_in) == (0, 10)


@pytest.mark.parametrize(
    ("origin", "early", "rest"),
    [(Origin.CLIENT, 179.9, 0.1), (Origin.PEER, 0.49, 0.01), (Origin.FILE, 0.49, 0.01)],
)
def test_the_delay_depends_on_where_an_event_came_from(engine, alice, origin, early, rest):
    engine.submit(listing_us(alice, "repo", A), alice.state("repo", "1" * 40), origin=origin)
    engine.advance(early)
    assert engine.urls() == []
    engine.advance(rest)
    assert engine.urls() == [A]


def test_a_burst_of_events_costs_one_hunt(engine, alice):
    engine.submit(alice.announce("repo", A), *(alice.state("repo", f"{n}" * 40) for n in (1, 2, 3)))
    engine.advance(10)
    assert [call.wants for call in engine.fetcher.calls] == [("3" * 40, "2" * 40, "1" * 40)]


def test_states_and_pull_requests_are_pending_but_placeholders_are_not(engine, alice, bob):
    engine.ask(HoldEvent(alice.state("a", "1" * 40)))
    also = ("a", alice.coordinate("e"))
    engine.ask(HoldEvent(bob.pull_request(alice, "b", "2" * 40, tags=[also])))
    engine.ask(HoldPlaceholder(RepoAddress(alice.pubkey, "c"), "f" * 64, "3" * 40))

    assert [name for name in "abcde" if engine.ask(HasPendingEvents(name))] == ["a", "b", "e"]
    held = engine.ask(CountHeld())
    assert (held.announcements, held.states, held.pull_requests, held.placeholders) == (0, 1, 1, 1)


def test_removing_one_entry_leaves_the_other(engine):
    engine.ask(EnqueueSync("a"))
    engine.ask(EnqueueSync("b"))
    assert engine.ask(RemoveFromQueue("a")) is True
    assert engine.ask(RemoveFromQueue("a")) is False
    assert engine.ask(GetQueueSize()) == 1
    assert engine.entry("b").due_in == 180


def test_an_entry_with_nothing_pending_leaves_when_due_without_a_fetch(engine, alice):
    engine.submit(alice.announce("repo", A))
    assert engine.ask(GetQueueSize()) == 1
    engine.advance(0.5)
    assert (engine.ask(GetQueueSize()), engine.urls(), engine.hunts("repo")) == (0, [], [True])


@pytest.mark.parametrize("delay", [-1, float("nan"), float("inf")])
def test_a_senseless_delay_is_refused(engine, delay):
    with pytest.raises(PurgatorioError, match="zero or more seconds"):
        engine.ask(EnqueueSync("repo", delay))


def test_clearing_drops_what_is_held_for_good_and_keeps_what_is_served(engine, alice):
    served, _ = engine.want(alice, "done", A, offered=True)
    engine.advance(1)
    engine.want(alice, "held", B)
    engine.ask(HoldPlaceholder(RepoAddress(alice.pubkey, "done"), "f" * 64, "3" * 40))

    engine.ask(ClearAll())
    assert engine.ask(GetQueueSize()) == 0
    engine.restart()

    held = engine.ask(CountHeld())
    assert (held.events, held.placeholders, held.bytes) == (0, 0, 0)
    assert engine.is_served(served)
    assert not engine.repository(alice, "held").exists()


def test_objects_from_three_hosts_add_up_in_three_fetches(engine, alice):
    commits = {f"refs/heads/{name}": engine.fetcher.commit(name) for name in "abc"}
    for url, commit in zip((A, B, C), commits.values(), strict=True):
        engine.fetcher.offer(url, commit)
    engine.submit(
        alice.announce("repo", A, B, C, "https://d.example/x"), alice.state("repo", commits)
    )

    engine.advance(0.5)

    assert [len(call.wants) for call in engine.fetcher.calls] == [3, 2, 1]
    assert engine.hunts("repo") == [True]
    assert engine.refs(alice, "repo") == commits


def test_our_own_urls_are_never_sources(engine, alice):
    ours = [f"https://{HERE}/a", f"https://{HERE.upper()}:443/b/", f"http://{HERE}./c"]
    others = [f"https://{HERE}.org/a", f"https://{HERE}:8443/a"]
    engine.want(alice, "repo", *ours, *others)
    engine.advance(1)
    assert engine.urls() == others


def test_only_plain_http_urls_are_sources(engine, alice):
    unsafe = ["file:///etc", "ext::sh -c id", "https://u:p@a.example/x", "git@a.example:x", "-x"]
    engine.want(alice, "repo", *unsafe, A)
    engine.advance(1)
    assert engine.urls() == [A]


def test_hunts_back_off_until_the_event_expires(engine, alice):
    state, _ = engine.want(alice, "repo", A)
    engine.advance(1799.9)
    gaps = [after - before for before, after in pairwise(engine.times())]
    assert gaps[:5] == [20, 40, 80, 120, 120]
    assert engine.is_held(state)

    engine.advance(0.1)

    assert Dropped(state, DropReason.EXPIRED) in engine.notices
    assert (engine.ask(GetQueueSize()), engine.ask(CountHeld()).events) == (0, 0)


def test_an_event_during_a_fetch_gets_its_own_hunt_after_its_delay(engine, alice):
    engine.fetcher.block(A)
    engine.want(alice, "repo", A)
    engine.advance(1)
    newer = engine.fetcher.commit("newer")
    engine.fetcher.offer(A, newer)
    engine.publish(alice.state("repo", newer))
    engine.fetcher.unblock(A)

    engine.advance(179.9)
    assert (engine.times(), engine.entry("repo").attempts) == ([0.5], 0)
    engine.advance(0.1)
    assert engine.refs(alice, "repo") == {"refs/heads/main": newer}


def test_an_event_that_falls_due_during_a_fetch_is_fetched_right_after(engine, alice):
    engine.fetcher.block(A)
    engine.want(alice, "repo", A)
    engine.advance(1)
    newer = engine.fetcher.commit("newer")
    engine.fetcher.offer(A, newer)
    engine.submit(alice.state("repo", newer))
    engine.advance(1)
    assert len(engine.urls()) == 1

    engine.fetcher.unblock(A)
    engine.settle()
    assert engine.refs(alice, "repo") == {"refs/heads/main": newer}


def test_objects_that_are_here_need_no_source(engine, alice):
    commit = engine.host(alice, "repo")
    receipt = engine.publish(alice.state("repo", {"refs/heads/other": commit}))
    assert (receipt.standing, receipt.message) == (Standing.SERVED, "")
    engine.advance(200)
    assert engine.urls() == []


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_pull_request_its_state_and_announcement_come_in_any_order(engine, alice, bob, order):
    main = engine.fetcher.commit("main")
    proposed = engine.fetcher.commit("proposed", main)
    engine.fetcher.offer(A, main)
    engine.fetcher.offer(B, proposed)
    request = bob.pull_request(alice, "repo", proposed, B)
    events = [alice.announce("repo", A), alice.state("repo", main), request]

    engine.submit(*(events[index] for index in order))
    engine.advance(2)

    assert all(map(engine.is_served, events))
    refs = {"refs/heads/main": main, f"refs/nostr/{request.id}": proposed}
    assert engine.refs(alice, "repo") == refs


def test_a_held_event_is_explained(engine, alice):
    engine.fetcher.block(B)
    state, commit = engine.want(alice, "repo", A, B, C)
    engine.advance(1.5)

    (why,) = engine.ask(Explain(state.id))
    assert (why.missing, why.age, why.expires_in, why.hunting) == ((commit,), 1.5, 1798.5, True)
    assert [(s.url, s.activity, s.last and s.last.result) for s in why.sources] == [
        (A, Activity.IDLE, FetchResult.MISSING),
        (B, Activity.FETCHING, None),
        (C, Activity.IDLE, None),
    ]
    engine.fetcher.unblock(B)
    engine.settle()
    announcement, why = engine.ask(Explain("repo"))
    assert (why.hunting, why.next_try_in, announcement.missing) == (False, 20, (commit,))


def test_a_deadline_touches_only_its_own_identifier(engine, alice):
    for n in range(300):
        engine.system.tell(HoldEvent(alice.state(f"idle{n}", "1" * 40), 1000))
    engine.settle()

    with engine.system.trace() as messages:
        engine.want(alice, "repo", A)
        engine.advance(100)

    assert {one.identifier for one in messages} == {"repo", None}
    assert engine.ask(CountHeld()).states == 301


def test_hunts_that_fall_due_together_begin_a_few_at_a_time(engine, alice):
    for n in range(2 * MAX_BEGINNING):
        engine.system.tell(HoldEvent(alice.state(f"r{n}", "1" * 40), 1, sources=[]))
    engine.settle()

    with engine.system.trace() as messages:
        engine.advance(1)

    steps = {"Survey": +1, "HuntEnded": -1}
    assert max(accumulate(steps.get(one.name, 0) for one in messages)) <= MAX_BEGINNING
    assert len(engine.told(HuntEnded)) == 2 * MAX_BEGINNING


def test_a_hunt_that_raises_is_retried(caplog):
    looked_at, flows = [], Flows(send=lambda _: None)

    async def look(_):
        looked_at.append(flows.now)
        raise ZeroDivisionError

    Hunts(flows, Settings(), look).enqueue("repo", 1)
    for _ in range(2):
        flows.now = flows.next_alarm()
        flows.run(with_alarms=True)
    assert looked_at == [1, 21]
    assert "ZeroDivisionError" in caplog.text
