"""A second server catches up by itself, and says so while it is behind."""

import json
import signal

import pytest

from purgatorio import Dropped, Origin, SubmitEvent
from purgatorio.cli.demo.host import GitHost
from purgatorio.peers.backoff import Backoff
from tests.peers.test_servers import server, shared
from tests.server.private.conftest import PrivateServer, authenticate
from tests.support.cli import purgatorio
from tests.support.events import Author
from tests.support.git import Work, refs_of
from tests.support.server import wait_for

MAIN = "refs/heads/main"


def behind(one):
    peers = json.loads(purgatorio("status", "--json", "--data", one.data).stdout)["peers"]
    return [repo for peer in peers for repo in peer["behind"]]


def metrics(one):
    return one.get("/metrics").data.decode()


@pytest.mark.parametrize("restarts", [False, True])
def test_what_the_first_took_just_before_it_died_comes_when_it_returns(tmp_path, restarts):
    with server(tmp_path, 2) as first, server(tmp_path, 3) as second:
        owner, work = shared([first, second], tmp_path, "repo")
        name = f"{owner.npub}/repo"
        second.settings["hold_seconds"] = 1
        second.restart()
        wait_for(lambda: 'peers{state="live"} 1' in metrics(second))

        commit = work.commit("the last push")
        tip = work.git("commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "a proposal")
        state, request = owner.state("repo", commit), Author().pull_request(owner, "repo", tip)
        second.process.send_signal(signal.SIGSTOP)
        first.publish(state, request)
        work.git("push", first.clone_url(owner, "repo"), "main", f"{tip}:refs/nostr/{request.id}")
        first.kill()
        second.process.send_signal(signal.SIGCONT)
        second.publish(state, request)
        wait_for(lambda: second.log.count("gave up waiting") >= 2)
        if restarts:
            second.restart()

        wait_for(lambda: f'repository_behind{{repository="{name}"}} 1' in metrics(second))
        assert behind(second) == [name]
        first.start()
        wait_for(lambda: second.serves(state) and second.serves(request))
        assert refs_of(second.repository(owner, "repo"))[MAIN] == commit
        wait_for(lambda: "behind_repositories 0" in metrics(second))


def test_a_state_on_a_plain_relay_is_tried_until_its_objects_come(us, tmp_path):
    work = Work(tmp_path / "work")
    state = us.owner.state("repo", work.commit("one"))
    with GitHost("127.0.0.2") as host:
        us.start(relay := us.relay(), hold_seconds=1)
        us.announce(relay, tags=[("clone", f"{host.url}/repo")])
        with us.system.subscribe(Dropped) as drops:
            relay.publish(state)
            wait_for(lambda: state in [drop.event for drop in drops.drain()])
        assert us.status(relay, "incomplete").behind == (f"{us.owner.npub}/repo",)
        host.add("repo", work.git_dir)
        us.gets([state])
    assert us.status(relay, "live").behind == ()


@pytest.mark.parametrize("end", ["replaced", "deleted"])
def test_a_state_that_no_longer_counts_is_not_waited_for(us, end):
    state = us.owner.state("repo", "1" * 40)
    us.start(relay := us.relay(), hold_seconds=1)
    with us.system.subscribe(Dropped) as drops:
        relay.publish(state)
        assert drops.get(30).event == state
    assert us.status(relay, "incomplete").behind
    last = us.owner.delete(state) if end == "deleted" else us.owner.state("repo", {})
    us.system.ask(SubmitEvent(last, Origin.CLIENT))
    wait_for(lambda: not us.statuses()[0].behind, seconds=4)


def test_another_server_is_dialled_twice_a_minute_however_long_it_is_down():
    backoff = Backoff()
    waits = [backoff.failed(day * 86400, is_server=True) for day in range(6)]
    assert waits == [5, 10, 20, 30, 30, 30]


def test_a_lost_private_server_refills_and_its_key_is_out(tmp_path):
    owner, former, work = Author(), Author(), Work(tmp_path / "work")
    lost_key = Author()
    (tmp_path / "lost").mkdir()
    (tmp_path / "lost" / "operator.key").write_text(lost_key.secret.hex())
    commit = work.commit("the plans")
    with PrivateServer(tmp_path / "kept", owner, former, host="127.0.0.2") as kept:
        with PrivateServer(tmp_path / "lost", owner, former, host="127.0.0.3") as lost:
            events = []
            for key in (owner, former):
                there = lost.clone_url(key, "repo")
                events += kept.host_repository(key, "repo", work, there, relays=[lost.ws])
            kept.settings["members"] = owner.npub
            kept.restart()
            wait_for(lambda: is_let_in(lost_key, kept))

        where = {"host": lost.host, "port": lost.port, "bootstrap_relay": kept.ws}
        with PrivateServer(tmp_path / "new", owner, **where) as new:
            wait_for(lambda: all(map(new.serves, events)), seconds=60)
            assert refs_of(new.repository(owner, "repo")) == {MAIN: commit}
            assert not is_let_in(lost_key, kept)


def is_let_in(key, private):
    with private.knock() as client:
        return authenticate(client, key, private)[0]
