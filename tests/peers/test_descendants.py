"""Whatever leads back to a repository reaches a syncing server and a mirror, and takes effect."""

import asyncio
import random
import tracemalloc
from contextlib import suppress

import pytest

from purgatorio.git.directory import DataDirectory
from purgatorio.messages.requests import ServeStateless, SubmitEvent
from purgatorio.nostr.filter import Filter
from purgatorio.nostr.nip34.announcement import Announcement
from purgatorio.nostr.nip34.policy import Origin
from purgatorio.peers.agenda import MAX_VERSIONS, Agenda
from purgatorio.peers.peer_status import PeerState
from purgatorio.peers.reader import reader_of
from purgatorio.peers.topics import MAX_ASSETS, Layer, filters_for, topics_about
from purgatorio.store import queries
from purgatorio.store.database import reading
from purgatorio.urls import WEBSOCKET, parse_url
from tests.peers.discussion import Discussion
from tests.peers.relay import OddRelay
from tests.peers.test_mirror import mirror, naddr
from tests.peers.test_servers import announce, server
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import wait_for

LONG = "x" * 200
RELAY = parse_url("wss://relay.example", WEBSOCKET)


def served(data):
    """All but a server's own profile and relay list, which are dated 1."""
    with reading(DataDirectory(data).database) as database:
        return {
            id for _, id, _, _ in queries.find(database, [Filter.parse({"since": 2})], 0, 10**6)
        }


def chain(author, parent, length, kind=1111):
    events = [parent]
    for _ in range(length):
        events.append(author.event(kind, ("e", events[-1].id)))
    return events[1:]


@pytest.mark.parametrize("seed", [1])
def test_copies_end_with_the_same_events_as_the_first_server(tmp_path, seed):
    owner, work = Author(), Work(tmp_path / "work")
    work.commit("one")
    with server(tmp_path, 2, "--no-sync") as first, server(tmp_path, 3) as second:
        first.publish(announcement := announce(owner, "talk", [first, second]))
        second.publish(announcement)
        discussion = Discussion(seed, owner, announcement, first.push(owner, "talk", work))
        for is_away in (False, True, True):
            if is_away:
                second.stop()
            first.publish(*discussion.round(30))
            if is_away:
                second.start()
            expected = served(first.data)
            mirror(tmp_path, first.ws)
            assert served(tmp_path / "data") == expected
            with suppress(AssertionError):  # The comparison below shows what differs.
                wait_for(lambda expected=expected: served(second.data) == expected)
            assert served(second.data) == expected


@pytest.mark.parametrize("seed", range(3))
def test_the_order_in_which_relays_deliver_does_not_matter(us, seed):
    """Each event is on one of two relays, and may be there long before what it refers to."""
    order, relays = random.Random(seed), [us.relay(negentropy=True), us.relay()]
    us.start(*relays)
    state = us.owner.state("repo", {})
    events = [state, *Discussion(seed, us.owner, us.announcement, state).round(20)]
    for event in order.sample(events, len(events)):
        order.choice(relays).publish(event)
    us.gets(events)


def test_a_deleted_state_gives_way_to_an_older_one_that_came_first(us):
    older, newer = (us.owner.state("repo", {}) for _ in range(2))
    relay = us.relay([newer])
    us.start(relay)
    us.gets([newer])
    relay.publish(older, *(marker := us.issues(1)))
    us.gets(marker)
    relay.publish(us.owner.delete(newer))
    us.gets([older])
    assert not us.served([newer])


def test_a_mirror_learns_that_its_state_and_then_its_announcement_were_deleted(tmp_path):
    owner = Author()
    announcement, older, newer = owner.announce("x"), owner.state("x", {}), owner.state("x", {})
    deletions = [owner.delete(newer), owner.delete(announcement)]
    with OddRelay([announcement, newer]) as relay:
        source = naddr(owner, "x", relay.ws)
        mirror(tmp_path, source)
        relay.events[1:] = [older, deletions[0]]
        mirror(tmp_path, source)
        assert served(tmp_path / "data") == {announcement.id, older.id, deletions[0].id}
        relay.events[:] = deletions
        assert "found no repository" in mirror(tmp_path, source, status=2)[1]
        assert announcement.id not in served(tmp_path / "data")


def test_a_branch_is_counted_from_storage_so_a_restart_adds_nothing(us):
    (issue,) = us.issues(1)
    replies = chain(us.owner, issue, 6)
    relay = us.relay([issue, *replies], negentropy=True)
    us.start(relay, max_branch_events=3)
    us.gets(replies[:4])
    us.restart_sync()
    us.status(relay, PeerState.LIVE)
    asked = {id for one in relay.requests(live=True) for id in one.get("#e", ())}
    assert [reply.id in asked for reply in replies] == [True] * 3 + [False] * 3


def test_a_deleted_issue_is_no_longer_watched_but_its_replies_are(us):
    deleted, kept = us.issues(2)
    reply = us.owner.reply(deleted)
    us.start(relay := us.relay([deleted, kept, reply]))
    wait_for(lambda: {deleted.id, kept.id, reply.id} <= relay.watched("e"))
    relay.publish(us.owner.delete(deleted))
    wait_for(lambda: relay.watched("e") & {deleted.id, kept.id, reply.id} == {kept.id, reply.id})


def test_reading_a_stored_discussion_never_holds_all_of_it(us):
    us.start()
    about = ("a", us.announcement.coordinate)
    issues = [us.owner.event(1621, about, ("t", "x" * 100_000)) for _ in range(60)]
    for issue in issues:
        us.system.ask(SubmitEvent(issue, Origin.FILE))

    async def read():
        async with reader_of(us.system) as reader:
            return [event.id async for event in reader.events(topics_about(us.announcement))]

    tracemalloc.start()
    seen = asyncio.run(read())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert seen == [issue.id for issue in issues]
    assert peak < 3_000_000


class Followed(Agenda):
    def __init__(self, limit):
        super().__init__(limit)
        self.owner = Author()
        self.announcement = self.owner.announce("repo")
        self.follow_repository(Announcement.parse(self.announcement), [self.owner.pubkey])
        self.set_relays(self.announcement.coordinate, [RELAY])

    def asked(self, events):
        """Add them, and return how many have their ids asked about afterwards."""
        for event in events:
            self.add(event)
        values = {value for _, value in self.topics[RELAY]}
        return sum(event.id in values for event in events)


@pytest.mark.parametrize("kind", [1111, 1621])
def test_each_reply_to_a_root_heads_a_branch_of_its_own(kind):
    followed = Followed(3)
    issue = followed.owner.issue(followed.owner, "repo")
    branches = [event for _ in range(4) for event in chain(followed.owner, issue, 5, kind)]
    assert followed.asked([issue, *branches]) == 1 + 4 * 3


def test_only_the_latest_states_are_asked_about_and_no_strangers():
    followed = Followed(3)
    states = [followed.owner.state("repo", {}) for _ in range(20)]
    assert followed.asked(states) == followed.asked(states[-MAX_VERSIONS:]) == MAX_VERSIONS
    origin = [("a", followed.announcement.coordinate)]
    strangers = [Author().state("repo", {}, tags=origin), Author().announce("repo", tags=origin)]
    assert followed.asked(strangers) == 0


def test_new_versions_of_a_release_cannot_name_assets_without_end():
    followed = Followed(500)
    repository = followed.announcement.coordinate
    for version in range(20):
        assets = [("e", f"{version:032x}{n:032x}") for n in range(300)]
        followed.add(followed.owner.event(30063, ("d", "v1"), ("a", repository), *assets))
    assert sum(layer is Layer.IDS for layer, _ in followed.topics[RELAY]) == 5 * MAX_ASSETS


def test_no_event_makes_a_filter_that_we_would_refuse_ourselves():
    event = Author().event(30063, ("d", "x" * 2000), ("e", "no id"), ("e",))
    filters = [one for layer, v in topics_about(event) for one in filters_for(layer, [v], 1)]
    assert len([Filter.parse(one) for one in filters]) == 4


def like_strfry(verb):
    def refuse_long_values(frame):
        filters = [one for one in frame[2:] if isinstance(one, dict)]
        values = [v for one in filters for key in one if key.startswith("#") for v in one[key]]
        if any(len(value.encode()) > 255 for value in values):
            return [[verb, *frame[1:2] * (verb == "CLOSED"), "ERROR: filter item too large"]]
        return None

    return refuse_long_values


@pytest.mark.parametrize("verb", ["CLOSED", "NOTICE"])
def test_a_coordinate_that_a_relay_finds_too_long_spoils_no_other(us, verb):
    us.wait_less(glance=0.5)
    strict = us.relay(issues := us.issues(1), negentropy=True, quirk=like_strfry(verb))
    lenient = us.relay(issue_of_long := [us.owner.issue(us.owner, LONG)])
    us.start(strict)
    long = us.owner.announce(LONG, relays=[strict.ws, lenient.ws])
    us.system.ask(SubmitEvent(long, Origin.FILE))
    us.system.ask(ServeStateless())
    us.gets([*issues, *issue_of_long])
    status = us.status(strict, PeerState.INCOMPLETE)
    assert not status.problem and "over 255 bytes" in status.gaps[0]

    strict.frames.clear()
    strict.publish(*(live := us.issues(1)))
    us.gets(live)
    # As many filters to a request as before.
    wait_for(lambda: any(len(frame) == 5 and frame[0] == "REQ" for frame in list(strict.frames)))


def test_a_mirror_takes_the_rest_and_reports_a_long_coordinate_as_a_gap(tmp_path):
    owner = Author()
    events = [owner.announce(LONG), owner.announce("short"), owner.issue(owner, "short")]
    with OddRelay(events, quirk=like_strfry("CLOSED")) as relay:
        report, said = mirror(tmp_path, relay.ws, status=1)
    assert set(report["released"]) == {event.id for event in events}
    assert "over 255 bytes" in said
