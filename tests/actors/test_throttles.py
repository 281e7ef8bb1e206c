"""Limits per domain, as the host sees them."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from purgatorio import (
    AwaitIdle,
    EnqueueSync,
    Explain,
    FetchOutcome,
    FetchResult,
    GetDomain,
    HoldEvent,
    ListDomains,
    RemoveFromQueue,
)
from purgatorio.actors.pool import PoolActor
from purgatorio.cancel import Cancel
from purgatorio.messages.base import JobId
from purgatorio.messages.pool import Fetch
from purgatorio.messages.requests import Reconfigure
from purgatorio.messages.throttle import Abandon, FetchJob

OTHER = "https://other.example/repo"


def url(name, host="host.example"):
    return f"https://{host}/{name}"


def slow_down(seconds):
    return FetchOutcome(FetchResult.RATE_LIMITED, retry_after=seconds)


def domain(engine, name="host.example"):
    return engine.ask(GetDomain(name))


def occupy(engine, owner, name="busy"):
    engine.fetcher.block(url(name))
    engine.want(owner, name, url(name), offered=True)
    engine.advance(0.5)


def test_a_reload_that_raises_the_limit_starts_those_who_wait(start, alice):
    engine = start(max_concurrent=1)
    occupy(engine, alice)
    occupy(engine, alice, "second")
    assert engine.urls() == [url("busy")]
    engine.ask(Reconfigure(replace(engine.settings, max_concurrent=2)))
    engine.advance(0)
    assert engine.urls() == [url("busy"), url("second")]


def test_a_busy_host_is_queued_for_and_served_when_its_slot_frees(start, alice):
    engine = start(max_concurrent=1)
    occupy(engine, alice)
    state, commit = engine.want(alice, "repo", url("repo"), OTHER)
    engine.fetcher.offer(url("repo"), commit)
    engine.advance(0.5)
    assert engine.urls() == [url("busy"), OTHER]
    assert (engine.hunts("repo"), domain(engine).queued) == ([False], 1)

    engine.fetcher.unblock(url("busy"))
    engine.settle()

    assert engine.times(url("repo")) == [1.0]
    assert engine.is_served(state)
    assert engine.hunts("repo") == [False, True]


def test_the_window_opens_exactly_when_its_oldest_start_is_a_minute_old(start, alice):
    engine = start(max_per_minute=2)
    for name in "abcd":
        engine.want(alice, name, url(name), offered=True)
        engine.advance(7)
    assert (domain(engine).in_flight, domain(engine).window_used, domain(engine).queued) == (
        0,
        2,
        2,
    )
    engine.advance(100)
    assert engine.times() == [0.5, 7.5, 60.5, 67.5]


def test_turns_go_round_robin(start, alice):
    engine = start(max_concurrent=1)
    occupy(engine, alice)
    engine.want(alice, "many", *(url(f"many{n}") for n in range(10)))
    engine.want(alice, "one", url("one"))
    engine.advance(0.5)

    engine.fetcher.unblock(url("busy"))
    engine.settle()

    assert url("one") in engine.urls()[1:3]
    assert len(set(engine.urls())) == len(engine.urls()) == 12


def test_two_hundred_due_together_take_one_slot_in_turn(start, alice):
    engine = start(max_concurrent=1, max_per_minute=1000)
    occupy(engine, alice)
    for n in range(200):
        engine.system.tell(HoldEvent(alice.announce(f"r{n}", url(n)), 0.5))
        engine.system.tell(HoldEvent(alice.state(f"r{n}", "1" * 40), 0.5))
    engine.advance(0.5)
    engine.want(alice, "late", url("late"))
    engine.advance(0.5)
    assert (len(engine.urls()), domain(engine).in_flight, domain(engine).queued) == (1, 1, 201)

    engine.fetcher.unblock(url("busy"))
    engine.settle()

    assert engine.urls()[-1] == url("late")
    assert len(engine.urls()) == 202


def test_an_identifier_that_needs_nothing_more_leaves_at_no_cost(start, alice):
    engine = start(max_concurrent=1)
    occupy(engine, alice)
    _, commit = engine.want(alice, "repo", url("repo"), OTHER)
    engine.fetcher.offer(OTHER, commit)
    engine.want(alice, "removed", url("removed"))
    engine.want(alice, "next", url("next"))
    engine.advance(0.5)
    engine.ask(RemoveFromQueue("removed"))

    engine.fetcher.unblock(url("busy"))
    engine.settle()

    assert engine.urls() == [url("busy"), OTHER, url("next")]
    assert domain(engine).window_used == 2


def test_an_identifier_fetching_elsewhere_is_skipped_and_then_served(start, alice):
    engine = start(max_concurrent=1)
    occupy(engine, alice)
    engine.fetcher.block(OTHER)
    engine.want(alice, "repo", url("repo"), OTHER)
    engine.advance(0.5)
    engine.want(alice, "next", url("next"))
    engine.advance(0.5)

    engine.fetcher.unblock(url("busy"))
    engine.settle()
    assert engine.urls()[2:] == [url("next")]
    engine.fetcher.unblock(OTHER)
    engine.settle()
    assert engine.urls()[3:] == [url("repo")]


def test_a_turn_asks_for_what_is_missing_by_then_at_urls_tried_before(start, alice):
    engine = start(max_per_minute=1)
    _, first = engine.want(alice, "repo", url("a"), url("b"))
    engine.advance(1)
    engine.publish(alice.state("repo", "2" * 40))
    engine.advance(130)
    assert {call.url for call in engine.fetcher.calls[1:]} == {url("a"), url("b")}
    assert [call.wants for call in engine.fetcher.calls[1:]] == [("2" * 40, first)] * 2


def test_spellings_and_ports_of_one_host_share_a_throttle(start, alice):
    engine = start(max_per_minute=2)
    urls = ["https://Host.example/x", "https://host.example:8443/x", "https://host.example/@me/x"]
    engine.want(alice, "repo", *urls)
    engine.advance(1)
    assert (engine.ask(ListDomains()), len(engine.urls())) == (("host.example",), 2)


def test_limits_can_be_set_per_domain(start, alice):
    engine = start(domain_limits=("Host.example=1/2",))
    engine.want(alice, "repo", url("a"), url("b"), url("c"))
    engine.advance(1)
    assert len(engine.urls()) == 2
    assert (domain(engine).max_concurrent, domain(engine, "x.example").max_concurrent) == (1, 5)


@pytest.mark.parametrize("ending", [RuntimeError("boom"), FetchOutcome(FetchResult.FAILED)])
def test_a_failing_fetch_frees_its_slot(start, alice, ending, expect_traceback):
    engine = start(max_concurrent=1)
    engine.fetcher.script(url("a"), ending)
    state, commit = engine.want(alice, "repo", url("a"), url("b"))
    engine.fetcher.offer(url("b"), commit)
    engine.advance(0.5)
    assert engine.is_served(state)
    assert (domain(engine).in_flight, domain(engine).window_used) == (0, 2)


def test_a_cancelled_fetch_frees_its_slot(start, alice):
    engine = start(max_concurrent=1)
    occupy(engine, alice)
    state, _ = engine.want(alice, "repo", url("repo"), offered=True)
    engine.advance(0.5)
    engine.ask(RemoveFromQueue("busy"))
    assert engine.is_served(state)
    assert domain(engine).in_flight == 0


def test_a_late_result_is_not_taken_for_the_next_hunts(engine, alice):
    occupy(engine, alice)
    engine.system.tell(RemoveFromQueue("busy"))
    engine.system.tell(EnqueueSync("busy", 0))
    engine.settle()
    assert (len(engine.urls()), engine.entry("busy").hunting, engine.hunts("busy")) == (2, True, [])


@pytest.mark.parametrize(("asked", "pause"), [(30, 30), (None, 60), (10**9, 3600), (-5, 1)])
def test_a_host_that_asks_for_a_pause_gets_it(start, alice, asked, pause):
    engine = start(hold_seconds=5000)
    engine.fetcher.script(url("a"), slow_down(asked))
    engine.want(alice, "a", url("a"), offered=True)
    engine.advance(0.5)
    assert domain(engine).paused_for == pause
    engine.advance(pause)
    assert engine.times() == [0.5, 0.5 + pause]


def test_pauses_do_not_stack(engine, alice):
    for name in "ab":
        engine.fetcher.block(url(name))
        engine.fetcher.script(url(name), slow_down(30))
        engine.want(alice, name, url(name), offered=True)
    engine.advance(0.5)
    for name in "ab":
        engine.fetcher.unblock(url(name))
    engine.advance(100)
    assert engine.times() == [0.5, 0.5, 30.5, 30.5]


def test_a_pause_recalls_fetches_that_wait_for_a_worker(start, alice):
    engine = start(fetch_workers=2)
    engine.fetcher.script(url("busy"), slow_down(30))
    occupy(engine, alice)
    engine.want(alice, "repo", url("repo"), offered=True)
    engine.advance(0.5)
    engine.fetcher.unblock(url("busy"))
    engine.advance(60)
    assert engine.times(url("repo")) == [31]


def test_waiting_for_a_worker_does_not_bunch_starts(start, alice):
    engine = start(fetch_workers=2, max_per_minute=3, fetch_idle_seconds=100)
    occupy(engine, alice)
    for name in "abcde":
        engine.want(alice, name, url(name), offered=True)
    engine.advance(50)
    engine.fetcher.unblock(url("busy"))
    engine.advance(200)
    assert engine.times() == [0.5, 50.5, 50.5, 60.5, 110.5, 110.5]


def test_needing_another_turn_costs_a_slot_each_time_and_ends(engine, alice):
    engine.fetcher.script(url("a"), *[FetchOutcome(FetchResult.ANOTHER_TURN)] * 50)
    engine.want(alice, "repo", url("a"))
    engine.advance(0.5)
    assert domain(engine).window_used == len(engine.urls()) == 9
    assert engine.hunts("repo") == [False]


def test_a_redirect_is_charged_to_the_new_host(engine, alice):
    engine.fetcher.script(url("a"), FetchOutcome(FetchResult.ANOTHER_TURN, moved_to=OTHER))
    state, commit = engine.want(alice, "repo", url("a"))
    engine.fetcher.offer(OTHER, commit)
    engine.advance(0.5)
    assert engine.is_served(state)
    assert domain(engine).window_used == domain(engine, "other.example").window_used == 1


def test_a_throttle_that_gives_way_keeps_its_window_and_queue(start, alice):
    engine = start(max_throttles=1, max_per_minute=1)
    for name in "ab":
        engine.want(alice, name, url(name), offered=True)
    engine.advance(1)
    engine.want(alice, "other", OTHER, offered=True)
    engine.advance(1)
    assert [v.name for v in engine.system.vitals()].count("ThrottleActor") == 1
    assert (domain(engine).window_used, domain(engine).queued) == (1, 1)
    engine.advance(100)
    assert engine.times() == [0.5, 1.5, 60.5]


def test_a_skipped_turn_does_not_call_a_throttle_back_until_it_can_be_used(start, alice):
    engine = start(max_throttles=2, max_concurrent=1)
    occupy(engine, alice)
    engine.fetcher.block(OTHER)
    engine.want(alice, "repo", url("repo"), OTHER)
    engine.advance(0.5)
    engine.fetcher.unblock(url("busy"))
    engine.want(alice, "third", "https://third.example/repo.git", offered=True)
    engine.advance(1)
    before = engine.system.vitals()[0].handled
    engine.advance(3)
    assert engine.system.vitals()[0].handled == before

    engine.fetcher.unblock(OTHER)
    engine.advance(1)
    assert engine.urls()[-1] == url("repo")


def test_an_idle_system_retires_its_throttles_and_then_wakes_for_nothing(engine, alice):
    engine.want(alice, "repo", url("repo"), offered=True)
    engine.advance(700)  # By then its family has left memory too.

    def work():
        return [(v.name, v.handled) for v in engine.system.vitals()]

    before = work()
    engine.advance(1000)
    assert work() == before
    assert engine.ask(ListDomains()) == ()


def test_windows_and_pauses_survive_a_restart_and_run_on_while_down(start, alice):
    engine = start(max_per_minute=1)
    engine.fetcher.script(OTHER, slow_down(100))
    engine.want(alice, "other", OTHER, offered=True)
    for name in "ab":
        engine.want(alice, name, url(name), offered=True)
    engine.advance(10)
    engine.restart(down_for=20)
    engine.advance(100)
    assert sorted(engine.times()) == [0.5, 0.5, 60.5, 100.5]


@pytest.mark.parametrize(("asked", "paused_for"), [(None, 0), (100, 3600)])
def test_a_clock_set_back_while_down_invents_no_pause_and_draws_none_out_for_long(
    engine, alice, asked, paused_for
):
    if asked:
        engine.fetcher.script(OTHER, slow_down(asked))
    engine.want(alice, "first", OTHER, offered=True)
    engine.advance(1)
    engine.restart(down_for=-86400)
    state, _ = engine.want(alice, "second", OTHER, offered=True)
    engine.advance(1)
    assert engine.is_served(state) == (not asked)
    domain = engine.ask(GetDomain(OTHER.split("/")[2]))
    assert domain.paused_for == pytest.approx(paused_for, abs=1)


@pytest.mark.parametrize(("pause", "idle_after"), [(120, 120.5), (121, 0.5)])
def test_idleness_waits_out_a_short_pause_but_no_long_one(engine, alice, pause, idle_after):
    engine.fetcher.script(url("a"), slow_down(pause))
    engine.want(alice, "repo", url("a"))
    idle = engine.system.ask_later(AwaitIdle())
    engine.advance(idle_after - 0.1)
    assert not idle.done()
    engine.advance(0.1)
    assert idle.done()


def test_idleness_is_not_put_off_by_retries(start, alice):
    engine = start(max_per_minute=2)
    for name in "abcde":
        engine.want(alice, name, url(name))
    idle = engine.system.ask_later(AwaitIdle())
    engine.advance(120.4)
    assert not idle.done()
    engine.advance(0.1)
    assert idle.done()


def test_a_host_that_always_refuses_costs_a_few_tries_and_one_warning(engine, alice, caplog):
    for n in range(100):
        engine.fetcher.script(url(n), *[slow_down(None)] * 100)
        engine.system.tell(HoldEvent(alice.state(f"r{n}", "1" * 40), 0.5, [url(n)]))
    idle = engine.system.ask_later(AwaitIdle())
    engine.advance(180.5)
    assert idle.done() and len(engine.urls()) <= 4 * engine.settings.max_concurrent

    engine.advance(420)
    assert len(engine.urls()) <= 8 * engine.settings.max_concurrent
    assert caplog.messages == ["host.example:443 is down: at every try it asked us to slow down"]
    answers = {why.sources[0].last.result for why in engine.ask(Explain())}
    assert answers == {FetchResult.RATE_LIMITED}


def test_a_host_that_delivers_between_its_pauses_is_waited_for(start, alice, caplog):
    engine = start(max_concurrent=1)
    states = []
    for n in range(3):
        engine.fetcher.script(url(n), slow_down(10), slow_down(10))
        states.append(engine.want(alice, f"r{n}", url(n), offered=True)[0])
        engine.advance(21)
    assert all(map(engine.is_served, states)) and caplog.messages == []


def test_a_host_that_stops_refusing_is_used_again(engine, alice):
    engine.fetcher.script(url("a"), *[slow_down(10)] * 5)
    state, _ = engine.want(alice, "repo", url("a"), offered=True)
    engine.advance(300)
    assert engine.is_served(state) and domain(engine).down == ()


def test_a_fetch_that_ignores_cancel_costs_a_warning_and_itself(start, alice, caplog):
    engine = start(max_concurrent=1, fetch_workers=2)
    for name in "abc":  # More than there are workers.
        engine.fetcher.hang(url(name))
        engine.ask(HoldEvent(alice.state(name, "1" * 40), 0, [url(name)]))
    state, _ = engine.want(alice, "repo", url("repo"), offered=True)
    engine.advance(3 * (30 + 10))

    assert engine.is_served(state)
    assert [text.partition(" was cancelled")[0] for text in caplog.messages] == [
        f"the fetch of {name} from host.example" for name in "abc"
    ]
    assert engine.ask(Explain("a"))[0].sources[0].last.result is FetchResult.TIMED_OUT
    stuck = [one for one in engine.system.actors() if one.stuck]
    assert [(one.name[:12], one.handling) for one in stuck] == [("FetchWorker(", "Fetch")] * 3

    for name in "abc":
        engine.fetcher.unblock(url(name))
    engine.advance(200)
    assert domain(engine).in_flight == 0
    assert [one.name[:11] for one in engine.system.actors()].count("FetchWorker") == 2


def test_the_limit_on_hung_fetches_is_reported_once(caplog):
    pool, job_id = PoolActor([Mock(), Mock()], replace=lambda _: None), JobId(1, "repo", "host")
    pool.handle(Fetch(FetchJob(job_id, Mock(), (), True, Cancel()), throttle=Mock()))
    for _ in range(3):
        pool.handle(Abandon("host", job_id))
    assert caplog.messages == [
        "too many fetches hang; each further one keeps its worker and its slot"
    ]
