import pytest

from purgatorio import Origin, Settings, SubmitEvent
from purgatorio.admin.bans import ban, unban
from purgatorio.peers.authors import Relays
from purgatorio.peers.catalogue import Catalogue
from purgatorio.peers.limits import Complaint, Declined
from purgatorio.peers.plan import Backfill, Plan
from purgatorio.peers.topics import Layer
from purgatorio.server.identity import relay_information
from purgatorio.urls import WEBSOCKET, parse_url
from tests.peers.relay import OddRelay
from tests.support.events import Author
from tests.support.git import Work
from tests.support.server import Server, wait_for


def relay_list(author, **marked):
    return author.event(10002, *(("r", relay.ws, marker) for marker, relay in marked.items()))


def publish(us, *events):
    for event in events:
        assert us.system.ask(SubmitEvent(event, Origin.CLIENT)).accepted


def test_a_reply_that_reaches_only_an_inbox_arrives_at_a_teams_only_server(tmp_path, alice, bob):
    work, issue = Work(tmp_path / "work"), bob.issue(alice, "repo")
    work.commit("one")
    old = Author().reply(issue)
    with OddRelay([old]) as inbox, OddRelay([relay_list(bob, read=inbox)]) as index:
        flags = ("--allow-private-hosts", "--index-relays", index.ws)
        with Server(tmp_path / "data", *flags) as server:
            server.host_repository(alice, "repo", work)
            server.publish(issue)
            wait_for(lambda: server.serves(old))
            inbox.publish(new := Author().event(1111, ("e", old.id)))
            wait_for(lambda: server.serves(new))
    asked = inbox.requests(live=True) + inbox.requests(live=False)
    assert {tuple(one["kinds"]) for one in asked if "kinds" in one} == {(62,)}
    assert {tuple(one["kinds"]) for one in index.requests(live=False)} == {(0, 10002)}
    assert not index.requests(live=True)


def test_lists_come_from_peers_and_outboxes_and_the_newest_counts(us, bob):
    issue = bob.issue(us.owner, "repo")
    former, inbox, outbox = us.relay(), us.relay([reply := us.owner.reply(issue)]), us.relay()
    first = relay_list(bob, read=former, write=outbox)
    # The second list has us leave the outbox. The profile is newer, so it is sent before that.
    outbox.events += [relay_list(bob, read=inbox), profile := bob.event(0)]
    us.start(peer := us.relay([issue, first]))
    us.gets([profile, reply])
    wait_for(lambda: us.followed() == {peer.ws, inbox.ws})
    us.restart_sync()
    us.status(inbox, "live")
    inbox.publish(live := us.owner.reply(issue))
    us.gets([live])


@pytest.mark.parametrize("restarts", [False, True])
def test_maintainers_inboxes_and_participants_relays_are_asked(us, bob, restarts):
    carol, issue = Author(), bob.issue(us.owner, "repo")
    comment, afterthought = carol.reply(issue), carol.reply(issue)
    answer = Author().event(1111, ("e", comment.id))
    of_owner = us.relay([issue, comment])
    inbox, outbox = us.relay([answer]), us.relay([afterthought])
    us.start()
    publish(us, relay_list(carol, read=inbox, write=outbox), relay_list(us.owner, read=of_owner))
    us.gets([issue])
    publish(us, comment)
    us.gets([answer, afterthought])
    if restarts:
        us.restart_sync()
    of_owner.publish(second := bob.issue(us.owner, "repo"))
    inbox.publish(thanks := bob.event(7, ("e", afterthought.id)))
    us.gets([second, thanks])
    assert second.id not in str(inbox.frames + outbox.frames)

    publish(us, carol.delete(comment, afterthought))
    wait_for(lambda: us.followed() == {of_owner.ws})


@pytest.mark.parametrize("cause", ["issue deleted", "repository deleted", "ban"])
def test_an_inbox_is_left_when_its_reason_goes(us, bob, cause):
    us.start()
    inbox, unasked, stranger, commenter = us.relay(), us.relay(), Author(), Author()
    publish(us, relay_list(stranger, read=unasked, write=unasked), relay_list(bob, read=inbox))
    issue = bob.issue(us.owner, "repo")
    second = us.relay()
    publish(us, issue, relay_list(commenter, read=second), commenter.reply(issue))
    wait_for(lambda: us.followed() == {inbox.ws, second.ws})
    if cause == "ban":
        ban(us.system, bob.npub, "", "command", "a test")
    else:
        is_issue = cause == "issue deleted"
        publish(us, bob.delete(issue) if is_issue else us.owner.delete(us.announcement))
    wait_for(lambda: not us.followed())
    assert not unasked.connections


def test_a_commenters_inbox_is_asked_again_when_the_issue_is_unbanned(us, bob):
    us.start()
    inbox, (issue,) = us.relay(), us.issues(1)
    publish(us, issue, bob.reply(issue), relay_list(bob, read=inbox))
    wait_for(lambda: us.followed() == {inbox.ws})
    ban(us.system, issue.id, "", "command", "a test")
    wait_for(lambda: not us.followed())
    unban(us.system, issue.id, "a test")
    wait_for(lambda: us.followed() == {inbox.ws})


def test_a_commenters_inbox_is_left_with_their_last_comment(us, bob):
    us.start()
    inbox, (issue,) = us.relay(), us.issues(1)
    first, last = bob.reply(issue), bob.reply(issue)
    publish(us, issue, relay_list(bob, read=inbox), first, last)
    publish(us, bob.event(1111, ("A", us.owner.coordinate("repo"))), bob.delete(first))
    wait_for(lambda: us.followed() == {inbox.ws})
    publish(us, bob.delete(last))
    wait_for(lambda: not us.followed())


@pytest.mark.parametrize("settings", [{"private": True}, {"inbox_sync": False}])
def test_nothing_is_asked_by_a_private_server_or_when_it_is_off(us, bob, settings):
    inbox, index, peer = us.relay(), us.relay(), us.relay()
    us.start(peer, index_relays=(index.ws,), **settings)
    issue = bob.issue(us.owner, "repo")
    publish(us, issue, relay_list(bob, read=inbox, write=inbox))
    peer.publish(reply := bob.reply(issue))
    us.gets([reply])
    us.status(peer, "live")
    assert us.followed() == {peer.ws}
    assert not any(0 in one.get("kinds", ()) for one in peer.requests(live=False))
    assert "GRASP-03" not in relay_information(us.system.settings, bob.pubkey)["supported_grasps"]


def test_an_inbox_gives_its_place_to_a_repositorys_relay(us, bob):
    us.start(max_peers=1)
    inbox, outbox, peer = us.relay(), us.relay(), us.relay()
    publish(us, relay_list(us.owner, read=inbox, write=outbox))
    wait_for(lambda: us.followed() == {inbox.ws})
    us.system.ask(SubmitEvent(bob.announce("held", relays=[peer.ws]), Origin.FILE))
    wait_for(lambda: us.followed() == {peer.ws})


def test_a_peer_that_refuses_profiles_is_still_live_but_an_index_is_not(us):
    def quirk(frame):
        if frame[0] == "REQ" and 0 in frame[2].get("kinds", ()):
            return [["CLOSED", frame[1], "blocked: git only"]]
        return None

    peer, index = us.relay(quirk=quirk), us.relay(quirk=quirk)
    us.start(peer, index_relays=(index.ws,))
    assert "git only" in us.status(index, "incomplete").problem
    wait_for(lambda: any(0 in one.get("kinds", ()) for one in peer.requests(live=False)))
    us.status(peer, "live")


def test_only_the_operators_relays_are_exempt_from_the_guard(us, bob):
    index, inbox = us.relay(), us.relay()
    index_url, inbox_url = f"ws://index.invalid:{index.port}", f"ws://inbox.invalid:{inbox.port}"
    us.options["resolver"] = lambda *_: ["127.0.0.1"]
    us.start(allow_private_hosts=False, index_relays=(index_url,))
    publish(us, bob.issue(us.owner, "repo"), bob.event(10002, ("r", inbox_url)))
    us.status(index_url, "live")
    assert "private address" in us.status(inbox_url, "down").problem and not inbox.connections


def test_the_first_four_usable_ones_of_each_count(bob):
    tags = [
        ("r",),
        ("r", "wss://a.example/", "read"),
        ("r", "wss://A.example", "read"),
        ("r", "wss://us.example"),
        ("r", "https://web.example", "write"),
    ]
    tags += [("r", "wss://odd.example", "other"), ("relay", "wss://odd.example")]
    tags += [("r", f"wss://{name}.example", "read") for name in "ab"]
    tags += [("r", f"wss://{name}.example") for name in "cde"]
    relays = Relays.listed_in(bob.event(10002, *tags), ["us.example"])
    assert [url.host[0] for url in relays.inboxes] == ["a", "b", "c", "d"]
    assert [url.host[0] for url in relays.outboxes] == ["c", "d", "e"]


def test_one_host_gets_four_connections_however_many_lists_name_it():
    catalogue = Catalogue(Settings())
    for number in range(9):
        url = parse_url(f"wss://one.example/{number}", WEBSOCKET)
        catalogue.agenda.ask(number, [url], [(Layer.THREADS, "id")])
    assert len(catalogue.choose(())) == 4


def test_profiles_are_asked_for_daily_and_five_minutes_after_a_failure():
    plan = Plan(0)
    for now, key in enumerate("ab"):
        plan.want([(Layer.PROFILES, key)], now)
        (job,) = plan.take(now + 0.5)
        assert isinstance(job, Backfill)
        plan.backfilled(job, now + 0.5)
    now = plan.next_due(2)
    assert 23 * 3600 <= now <= 25 * 3600
    for _ in range(3):
        (job,) = plan.take(now)
        assert job.whole == ("a", "b")
        plan.backfilled(job, now, Declined(Complaint.SILENT, "no answer"))
        assert plan.next_due(now) == now + 300
        now += 300
