import gc
import os
import subprocess
import sys
from collections import Counter

import pytest

from purgatorio.actors.fetching.hunts import Hunts
from purgatorio.actors.fetching.queue import SyncQueue
from purgatorio.actors.holding.family import Family
from purgatorio.actors.holding.rules import release, removal, view
from purgatorio.actors.holding.rules.facts import Facts
from purgatorio.actors.pool import PoolActor
from purgatorio.actors.throttle import Throttle
from purgatorio.messages.throttle import CapacityFreed
from purgatorio.nostr.event import MAX_TIME
from purgatorio.nostr.nip34.policy import Policy
from purgatorio.nostr.nip34.pull_request import PullRequest
from purgatorio.nostr.nip34.state import State
from purgatorio.reserves import Claim
from purgatorio.store.erasures import Erasures
from purgatorio.store.feed import DropReason
from purgatorio.store.feed_writer import FeedWriter
from tests.simulation.__main__ import main
from tests.simulation.scheduler import Inbox, Violation
from tests.simulation.world import simulate
from tests.support.cli import ROOT

MISHAPS = ("kill", "clean stop", "store failure", "disk failure")
OUTCOMES = ("Released", "Dropped", "FetchQueued", "turn", "push", "no room", "low disk")
TAKEDOWNS = ("banned", "withdrawn", "private", "removed member")


@pytest.mark.parametrize("first", [0, 60])
def test_promises_hold(first):
    seen = Counter()
    for seed in range(first, first + 60):
        try:
            seen += simulate(seed).seen
        except Violation as violation:
            pytest.fail(f"{violation}\nreplay: python -m tests.simulation --first {seed} --trace")
    assert [name for name in (*MISHAPS, *OUTCOMES, *TAKEDOWNS) if not seen[name]] == []


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(2979, id="a state's only copy is in a repository that is then refused"),
        pytest.param(3824, id="a ban is written, and the next write fails"),
        pytest.param(4746, id="a served announcement is replaced by one that is held"),
        pytest.param(8383, id="a repository is made anew during a push that brings no object"),
    ],
)
def test_promises_hold_in_rare_stories(seed):
    assert simulate(seed).seen["step"]


def test_an_order_that_is_cut_short_ends_without_a_traceback(caplog):
    gc.collect()
    caplog.clear()
    simulate(198)
    gc.collect()  # This closes the flows that were under way.
    assert [record.message for record in caplog.records if record.exc_info] == []


def test_a_seed_replays_in_another_process():
    def run(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--seeds", "6"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)

    assert run("1") == run("2")


@pytest.mark.parametrize("seeds", ["0", "-5"])
def test_running_no_seeds_is_a_usage_error(seeds, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["simulation", "--seeds", seeds])
    with pytest.raises(SystemExit, match="2"):
        main()


def without_the_window_timer(patch):
    real = Throttle.next_due
    patch(Throttle, "next_due", lambda t, now: real(t, now) if t.report(now).paused_for else None)


def without_the_slot_release(patch):
    patch(Throttle, "_free", lambda throttle, job_id: throttle._unstarted.discard(job_id))


def without_the_mid_hunt_enqueue(patch):
    real = Hunts.enqueue

    def enqueue(hunts, identifier, delay):
        if not ((hunt := hunts.queue.hunts.get(identifier)) and hunt.running):
            real(hunts, identifier, delay)

    patch(Hunts, "enqueue", enqueue)


def without_the_window(patch):
    patch(Throttle, "_window_used", lambda _: 0)


def with_the_queue_in_name_order(patch):
    def enqueue(throttle, identifier):
        throttle._places[identifier] = int(identifier[-1])
        if identifier not in throttle._offered:
            throttle._ready.set(identifier, throttle._places[identifier])

    patch(Throttle, "_enqueue", enqueue)


def with_a_window_of_ten_minutes(patch):
    patch("purgatorio.actors.throttle.WINDOW_SECONDS", 600)


def with_one_fetch_at_a_time(patch):
    real = PoolActor._next_fetch
    patch(PoolActor, "_next_fetch", lambda pool: None if pool._running else real(pool))


def with_a_worker_that_keeps_its_slot(patch):
    real = Inbox.tell
    patch(Inbox, "tell", lambda inbox, m: None if type(m) is CapacityFreed else real(inbox, m))


def without_retries(patch):
    patch(SyncQueue, "retry", lambda *_: None)


def with_expiry_after_a_second(patch):
    patch(Facts, "end_of_stay", property(lambda facts: facts.now + 1))


def with_expiry_while_data_arrives(patch):
    patch(removal, "_waits_on", lambda *_: [])


def without_releasing_pull_requests(patch):
    patch(release, "release_requests", lambda *_: ())


def without_releasing_announcements(patch):
    patch(release, "release_announcements", lambda *_: ())


def releasing_unseen(patch, kind):
    real = release._found

    def found(family, subject, here):
        return subject.oids if isinstance(subject, kind) else real(family, subject, here)

    patch(release, "_found", found)


def with_states_released_unseen(patch):
    releasing_unseen(patch, State)


def with_pull_requests_released_unseen(patch):
    releasing_unseen(patch, PullRequest)


def with_the_last_state_released_winning(patch):
    def current_state(family, owner):
        states = (one for one in reversed(family.events.values()) if isinstance(one, State))
        served = (one for one in states if one.event.id not in family.holds)
        return next((one for one in served if one.event.pubkey in family.maintainers(owner)), None)

    patch(Family, "current_state", current_state)


def with_served_events_cleared_too(patch):
    def clear(family):
        for event_id in list(family.events):
            yield from removal.remove(family, event_id, DropReason.CLEARED)

    patch(removal, "clear", clear)


def with_deletions_that_take_too_much(patch):
    real = Erasures._bury
    patch(Erasures, "_bury", lambda self, author, *_: real(self, author, "*", MAX_TIME))


def with_a_departure_that_moves_refs(patch):
    patch(view, "keep_refs_of_the_departed", lambda *_: ())


def with_states_that_outlast_their_repository(patch):
    patch(view, "withdraw_states", lambda *_: ())


def with_former_members_let_in(patch):
    patch(Policy, "_check_membership", lambda *_, **__: None)


def with_a_feed_that_leaves_out_drops(patch):
    patch(FeedWriter, "dropped", lambda *_: None)


def without_a_reserve_for_owners(patch):
    patch(Claim, "must_leave", lambda _, reserve: reserve)


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (without_the_window_timer, "idle"),
        (without_the_slot_release, "leak"),
        (without_the_mid_hunt_enqueue, "late hunt"),
        (without_the_window, "limits"),
        (with_the_queue_in_name_order, "fairness"),
        (with_a_window_of_ten_minutes, "idle"),
        (with_one_fetch_at_a_time, "idle"),
        (with_a_worker_that_keeps_its_slot, "leak"),
        (without_retries, "late hunt"),
        (with_expiry_after_a_second, "early expiry"),
        (with_expiry_while_data_arrives, "early expiry"),
        (without_releasing_pull_requests, "not released"),
        (without_releasing_announcements, "not released"),
        (with_states_released_unseen, "incomplete"),
        (with_pull_requests_released_unseen, "incomplete"),
        (with_the_last_state_released_winning, "regression"),
        (with_served_events_cleared_too, "lost"),
        (with_deletions_that_take_too_much, "lost"),
        (with_a_departure_that_moves_refs, "regression"),
        (with_states_that_outlast_their_repository, "leak"),
        (with_former_members_let_in, "leak"),
        (with_a_feed_that_leaves_out_drops, "feed"),
        (without_a_reserve_for_owners, "shut out"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_damage_is_caught(damage, rule, monkeypatch):
    damage(monkeypatch.setattr)
    # Some damage shows only rarely. These seeds have shown it, and save the search.
    lucky = {without_the_mid_hunt_enqueue: [44], with_served_events_cleared_too: [22]}
    for seed in (*lucky.get(damage, ()), *range(400)):
        try:
            simulate(seed)
        except Violation as violation:
            if violation.rule == rule:
                return
    pytest.fail("no seed noticed")
