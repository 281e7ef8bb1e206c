"""The rules of sync, on plain classes that are handed the time."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from purgatorio.guard import PrivateAddress
from purgatorio.messages.reports import RepositoryInfo, RepoStatus
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.peers.backfill import Pager
from purgatorio.peers.backoff import Backoff
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.dial import Guard
from purgatorio.peers.inbox import MAX_REFUSALS, Refusals
from purgatorio.peers.limits import Complaint, Declined, Limits, Pace, classify
from purgatorio.peers.link import Backlog
from purgatorio.peers.plan import Backfill, Missing, Plan, Unwatch, Watch
from purgatorio.peers.topics import ALL_ANNOUNCEMENTS, Layer, filters_for
from purgatorio.settings import Settings
from purgatorio.urls import WEBSOCKET, parse_url
from tests.support.events import Author

HOUR, DAY = 3600, 86400


def threads(*names):
    return [(Layer.THREADS, str(name)) for name in names]


def url(text):
    return parse_url(text, WEBSOCKET)


class Obliging:
    """Does all that a plan says, at once."""

    def __init__(self, **limits):
        self.plan, self.live = Plan(0), set()
        self.plan.connected(Limits(**limits), 0)

    def work(self, now):
        done = []
        while jobs := self.plan.take(now):
            done += jobs
            for job in jobs:
                if isinstance(job, Watch):
                    self.live.add(job.batch)
                    self.plan.watched(job.batch, now)
                elif isinstance(job, Unwatch):
                    self.live.remove(job.batch)
                else:
                    self.plan.backfilled(job, now)
                assert len(self.live) <= self.plan.limits.live_slots
        return done

    def add(self, topics, now):
        self.plan.want(topics, now)
        return self.work(now + 0.5)

    def watched(self):
        return sorted(value for batch in self.live for value in batch.values)


def test_topics_gather_for_a_fixed_window_and_go_live_before_their_history():
    relay = Obliging()
    relay.plan.want(threads("a"), 10)
    relay.plan.want(threads("b"), 10.4)
    assert relay.work(10.49) == [] and relay.plan.next_due(10.49) == 10.5
    watch, backfill = relay.work(10.5)
    assert isinstance(watch, Watch) and backfill.whole == ("a", "b")
    assert relay.add(threads("a", "c"), 20)[0].batch.values == ("c",)


def test_a_state_is_asked_for_at_once_but_a_burst_shares_a_request():
    relay = Obliging()
    relay.plan.want([(Layer.STATES, "a")], 10)
    assert relay.work(10)
    relay.plan.want([(Layer.STATES, "b"), (Layer.STATES, "c")], 10.1)
    assert not relay.work(10.49)
    assert relay.work(10.5)[0].batch.values == ("b", "c")


def test_a_filter_holds_a_hundred_values():
    filters = filters_for(Layer.THREADS, [str(n) for n in range(250)], Limits().values)
    sizes = [(key, len(values)) for one in filters for key, values in one.items()]
    assert sizes == [(key, size) for size in (100, 100, 50) for key in ("#e", "#E", "#q")]


def test_past_seventy_filters_subscriptions_are_repacked_with_an_overlap():
    relay = Obliging()
    for second in range(24):
        relay.add(threads(second), second)
    assert len(relay.live) == 24
    backfill = relay.add(threads("last"), 5000)[-1]
    assert len(relay.live) == 1 and len(relay.watched()) == 25
    assert (backfill.whole, len(backfill.recent), backfill.since) == (("last",), 24, 5000.5 - 900)


def test_a_small_budget_goes_to_states_first_and_the_rest_is_fetched_now_and_then():
    relay = Obliging(subscriptions=3)
    jobs = relay.add(threads(*range(900)), 0)
    assert sum(len(job.whole) for job in jobs if isinstance(job, Backfill)) == 900
    relay.add([(Layer.STATES, "urgent")], 1)
    assert "urgent" in relay.watched() and len(relay.watched()) == 301
    assert not relay.work(900)
    assert sum(len(job.recent) for job in relay.work(902)) == 600


def test_only_a_few_backfills_run_at_once():
    plan, backfills = Plan(0), []
    plan.want(threads(*range(3000)), 0)
    while jobs := plan.take(1):
        backfills += [job for job in jobs if isinstance(job, Backfill)]
        for job in jobs:
            if isinstance(job, Watch):
                plan.watched(job.batch, 1)
    assert len(backfills) == 3 and not plan.is_settled(1)


@pytest.mark.parametrize(("away", "recent"), [(900, ("old",)), (901, ())])
def test_a_reconnection_overlaps_for_confirmed_topics_only(away, recent):
    relay = Obliging()
    relay.add(threads("old"), 0)
    relay.plan.want(threads("pending"), 1)
    relay.plan.watched(relay.plan.take(2)[0].batch, 2)
    relay.plan.dropped(2000)
    relay.plan.connected(Limits(), 2000 + away)
    _, backfill = relay.work(2000 + away)
    assert backfill.recent == recent and {*backfill.whole, *recent} == {"old", "pending"}
    assert not recent or backfill.since == 1100


def test_a_topic_that_is_no_longer_wanted_is_no_longer_watched():
    relay = Obliging()
    relay.add(threads("a", "b"), 0)
    relay.plan.unwant(threads("a"), 5)
    relay.work(5)
    assert relay.watched() == ["b"]


def test_everything_is_reconciled_about_once_a_day():
    relay = Obliging()
    relay.add(threads("a"), 0)
    assert 23 * HOUR <= relay.plan.next_due(1) <= 25 * HOUR
    assert [job.whole for job in relay.work(25 * HOUR)] == [("a",)]


def test_forbidden_filters_rest_for_a_day_even_over_a_reconnection():
    relay = Obliging()
    batch = relay.add(threads("a"), 0)[0].batch
    relay.plan.closed(batch, Declined(Complaint.FORBIDDEN, "blocked: no"), 10)
    assert relay.work(10) == [Unwatch(batch)]
    relay.plan.dropped(20)
    relay.plan.connected(Limits(), 30)
    assert not relay.work(DAY + 9) and relay.plan.problem() == "blocked: no"
    assert relay.work(DAY + 10) and relay.watched() == ["a"]


def test_a_pause_does_not_stack_and_history_then_goes_once_a_second():
    pace = Pace()
    assert [pace.try_start(0, True) for _ in range(3)] == [0, 0, 0]
    pace.complained(10)
    pace.complained(70)
    assert pace.try_start(74, False) == 1
    assert [pace.try_start(75, history) for history in (True, True, False)] == [0, 1, 0]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("rate-limited: easy", Complaint.TOO_FAST),
        ("ERROR: Too Many requests", Complaint.TOO_FAST),
        ("you are being throttled", Complaint.TOO_FAST),
        ("rate-limited: too many REQs", Complaint.TOO_MANY_OPEN),
        ("rate-limited: too many REQs, slow down", Complaint.TOO_FAST),
        ("rate limit exceeded for subscriptions", Complaint.TOO_FAST),
        ("blocked: too many values in your subscriptions; 100000 at most", Complaint.TOO_MANY_OPEN),
        ("invalid: too many filters", Complaint.TOO_LARGE),
        ("restricted: members only", Complaint.FORBIDDEN),
        ("ERROR: bad req: invalid number of filters: 6", Complaint.TOO_LARGE),
        ("ERROR: auth-required: who is it?", Complaint.AUTH_REQUIRED),
        ("ERROR: bad req: restricted: members only", Complaint.FORBIDDEN),
        ("error: shutting down", Complaint.OTHER),
    ],
)
def test_complaints(text, complaint):
    assert classify(text) is complaint


def test_backoff_doubles_to_an_hour_then_a_day_and_heals_after_five_minutes():
    backoff, now, waits = Backoff(), 0, []
    while now < 2 * DAY:
        waits.append(backoff.failed(now))
        now += waits[-1]
    assert waits[:4] == [5, 10, 20, 40] and waits[-2:] == [HOUR, DAY]
    backoff.connected(now)
    assert backoff.failed(now + 299) == DAY
    backoff.connected(now + DAY)
    assert backoff.failed(now + DAY + 300) == 5


def test_undelivered_ids_are_retried_twelve_times():
    missing, now, waits = Missing(), 0, []
    missing.add(["a"], now, rounds=1)
    while missing:
        (due,) = missing.deadlines()
        assert missing.take(due - 1) is None
        waits.append(due - now)
        missing.settle(missing.take(now := due), ["a"], now)
    assert waits == [30, 60, 120, 240, 480, *[900] * 7] and missing.abandoned == 1


def test_refusals_are_bounded_in_number_and_time():
    memory, one, two = Refusals(), url("ws://one"), url("ws://two")
    for event_id, identifier in (("a", "repo"), ("b", "repo"), ("c", None)):
        memory.add(event_id, one, 0, identifier)
    for number in range(MAX_REFUSALS - 2):
        memory.add(str(number), one, 0, None)
    assert [memory.recalls(event_id, two, 7 * DAY - 1) for event_id in "abc"] == [False, True, True]
    assert memory.reconsider("repo") == {one: ["b"], two: ["b"]}
    assert not memory.recalls("c", one, 7 * DAY)


def page_through(times, cap):
    events = sorted(((time, str(n)) for n, time in enumerate(times)), reverse=True)
    pager, seen, more = Pager(500), set(), True
    while more:
        page = [(n, time) for time, n in events if pager.until is None or time <= pager.until][:cap]
        seen.update(page)
        more = pager.turn(dict(page))
    return seen, pager.gaps


@given(st.lists(st.integers(0, 6), max_size=40), st.integers(1, 12))
def test_paging_loses_nothing_without_saying_so(times, cap):
    seen, gaps = page_through([*times, 100], cap)
    lost = {time for n, time in enumerate(times) if (str(n), time) not in seen}
    assert lost <= set(gaps)
    assert all([*times, 100].count(second) >= cap for second in gaps)


def test_a_lone_second_is_a_gap_only_if_its_page_looks_capped():
    assert page_through([5] * 300, cap=100)[1] == [5]
    assert page_through([5] * 37, cap=100)[1] == []


def known(owner, name, *relays, status=RepoStatus.SERVED):
    announcement = Announcement.parse(owner.announce(name, relays=relays))
    return [RepositoryInfo(announcement, status, None, frozenset(), None)]


def changes(catalogue):
    return {str(u): (set(gained), set(lost)) for u, gained, lost in catalogue.agenda.take_changes()}


def test_a_relay_is_asked_about_the_repositories_that_name_it():
    owner, catalogue = Author(), Catalogue(Settings(domain="us.example"))
    state, (early, root, later) = (Layer.STATES, "a"), (owner.issue(owner, "a") for _ in range(3))
    relays = ("wss://One.example:443/", "wss://one.example", "wss://us.example/")
    catalogue.update({"a": known(owner, "a", *relays, status=RepoStatus.HELD)})
    catalogue.agenda.add(early)
    assert changes(catalogue) == {"wss://one.example": ({ALL_ANNOUNCEMENTS, state}, set())}

    catalogue.update({"a": known(owner, "a", *relays)})
    catalogue.agenda.add(root)
    everything = catalogue.agenda.take_unread()
    assert everything > {state, (Layer.REPOSITORIES, owner.coordinate("a")), *threads(root.id)}
    everything.add((Layer.PROFILES, owner.pubkey))
    catalogue.update({"b": known(Author(), "b", "wss://one.example")})
    assert changes(catalogue)["wss://one.example"][0] > everything
    catalogue.agenda.take_unread()

    catalogue.update({"a": known(owner, "a", "wss://two.example")})
    moved = catalogue.agenda.take_unread()
    assert changes(catalogue) == {
        "wss://one.example": ({ALL_ANNOUNCEMENTS}, everything),
        "wss://two.example": ({ALL_ANNOUNCEMENTS, *everything, *moved}, set()),
    }
    catalogue.update({"b": []})
    assert catalogue.agenda.needs_choosing
    assert changes(catalogue) == {} and catalogue.choose(()) == {url("wss://two.example")}
    catalogue.agenda.needs_choosing = False
    catalogue.agenda.add(later)
    assert changes(catalogue) == {"wss://two.example": (set(threads(later.id)), set())}
    assert not catalogue.agenda.needs_choosing


def test_what_is_cut_off_is_asked_of_relays_while_a_served_repository_names_them():
    owner, catalogue, stray = Author(), Catalogue(Settings()), Author().event(1111)
    catalogue.update({"a": known(owner, "a", "wss://one.example")})
    catalogue.agenda.follow_cut_off([stray.id])
    catalogue.agenda.take_unread()
    catalogue.agenda.add(stray)
    topics = catalogue.agenda.take_unread()
    catalogue.update({"b": known(owner, "b", "wss://two.example")})
    assert [gained > topics for gained, _ in changes(catalogue).values()] == [True, True]
    catalogue.update({"a": known(owner, "a", "wss://one.example", status=RepoStatus.HELD)})
    assert changes(catalogue)["wss://one.example"][1] > topics > set()


def test_a_retired_id_costs_no_request_and_is_left_out_of_the_next():
    relay = Obliging()
    relay.add([(Layer.REPLIES, "old"), (Layer.REPLIES, "new")], 0)
    relay.plan.unwant([(Layer.REPLIES, "old")], 5)
    assert relay.work(10) == []
    assert [job.whole for job in relay.work(25 * HOUR)] == [("new",)]


def test_a_crowd_of_served_newcomers_cannot_crowd_out_an_older_repositorys_peer():
    catalogue, theirs = Catalogue(Settings(max_peers=4)), [f"wss://{n}.example" for n in range(9)]
    for number in range(3):
        (info,) = known(Author(), f"new{number}", *theirs)
        catalogue.update({f"new{number}": [replace(info, since=2)]})
    (info,) = known(Author(), "old", "wss://real.example")
    catalogue.update({"old": [replace(info, since=1)]})
    assert url("wss://real.example") in catalogue.choose(())


def test_held_announcements_cannot_crowd_out_real_peers():
    catalogue = Catalogue(Settings(max_peers=7, bootstrap_relay="wss://start.example"))
    paths = [f"wss://victim.example/{n}" for n in range(10)]
    catalogue.update({"paths": known(Author(), "paths", *paths, status=RepoStatus.HELD)})
    assert len(catalogue.choose(())) == 5
    hosts = [f"wss://{n}.example" for n in range(10)]
    catalogue.update({"hosts": known(Author(), "hosts", *hosts, status=RepoStatus.HELD)})
    followed = catalogue.choose(())
    catalogue.update({"real": known(Author(), "real", "wss://real.example")})
    chosen = catalogue.choose(followed)
    assert len(chosen) == 7 and {url("wss://real.example"), url("wss://start.example")} < chosen


def test_the_guard_checks_every_address_of_a_name():
    guard = Guard(Settings(), [url("wss://own.example")], lambda *_: ["8.8.8.8", "10.0.0.1"])
    assert len(asyncio.run(guard.resolve("own.example", 443))) == 2
    for host, port in (("other.example", 443), ("own.example", 22)):
        with pytest.raises(PrivateAddress):
            asyncio.run(guard.resolve(host, port))


def test_a_full_backlog_makes_the_reader_wait():
    async def flood():
        batches, judged, event = [], asyncio.Event(), Author().event(1)

        async def deliver(events):
            batches.append(len(events))
            await judged.wait()

        async def read():
            for _ in range(1000):
                await backlog.put(event, 100)

        backlog = Backlog(deliver)
        judging, reading = asyncio.create_task(backlog.run()), asyncio.create_task(read())
        for _ in range(20):
            await asyncio.sleep(0)
        assert batches == [200] and not reading.done()
        judged.set()
        await reading
        judging.cancel()
        assert batches == [200] * 5

    asyncio.run(flood())


def test_an_event_that_the_engine_puts_off_again_stays_missing():
    missing = Missing()
    missing.add(["id"], now=0, rounds=1)
    job = missing.take(30)
    missing.add(["id"], now=31, rounds=1)
    missing.settle(job, undelivered=[], now=31)
    assert missing.take(90) is None
    assert missing.take(91).ids == ("id",)
