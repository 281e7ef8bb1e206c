"""No cost grows faster than its work, or with a stranger's. These tests count, and never time."""

from dataclasses import replace

import pytest

from purgatorio import Origin, Standing, SubmitEvent
from purgatorio.admin.bans import ban, follow_settings
from purgatorio.messages.requests import Reconfigure
from tests.actors.conftest import listing_us
from tests.admin.conftest import problems
from tests.owners.conftest import advance
from tests.peers.conftest import us
from tests.support.events import Author

__all__ = ["us"]


def submit_all(system, events):
    answers = [system.ask_later(SubmitEvent(event, Origin.FILE)) for event in events]
    assert all(answer.result(60).accepted for answer in answers)


def hoard(engine, keys):
    for number in range(keys):
        absent = {f"refs/heads/b{n}": f"{number}{n:039x}" for n in range(1, 1000)}
        engine.publish(listing_us(key := Author(), "repo"))
        assert engine.publish(key.state("repo", absent)).standing is Standing.HELD


def test_a_push_costs_no_more_beside_large_states_of_unrelated_keys(call_meter, engine, alice):
    commit = engine.host(alice, "repo")

    def cost_of_a_push(name):
        with call_meter.counting() as work:
            advance(engine, alice, engine.fetcher.commit(name, commit))
        return work

    alone = cost_of_a_push("alone")
    hoard(engine, 3)
    beside = cost_of_a_push("beside")
    assert beside.calls < 1.5 * alone.calls and beside.steps < 1.5 * alone.steps


def test_a_namesakes_announcement_has_no_large_state_looked_for_again(engine):
    """It takes a turn in the identifier's line, where an owner's push would wait behind it."""
    hoard(engine, 1)
    before = len(engine.messages)
    assert "Survey" in {one.name for one in engine.messages}
    engine.publish(listing_us(Author(), "repo"))
    assert "Survey" not in {one.name for one in engine.messages[before:]}


def test_verify_grows_with_the_comments(meter, start, tmp_path, alice):
    def steps(comments):
        engine = start(data=tmp_path / str(comments))
        engine.host(alice, "repo")
        engine.publish(issue := alice.issue(alice, "repo"))
        submit_all(engine.system, [alice.reply(issue) for _ in range(comments)])
        engine.__exit__()
        with meter.counting() as work:
            assert not problems(engine.settings.data)
        return work.steps

    assert steps(400) < 12 * steps(40)


@pytest.mark.parametrize("act", ["a deletion", "a ban"])
def test_taking_one_event_away_costs_no_more_beside_many_issues(meter, us, bob, act):
    """Their author has an inbox, so sync follows each of them."""
    us.start()
    inbox = us.relay()
    submit_all(us.system, [bob.issue(us.owner, "repo"), bob.event(10002, ("r", inbox.ws))])

    def steps(more_issues):
        issues = [bob.issue(us.owner, "repo") for _ in range(more_issues)]
        submit_all(us.system, issues)
        wait_until_sync_has_heard()
        with meter.counting() as work:
            if act == "a ban":
                ban(us.system, issues[0].id, "", "command", "a test")
            else:
                submit_all(us.system, [bob.delete(Author().event(1)), bob.delete(issues[0])])
            wait_until_sync_has_heard()
        return work.steps

    def wait_until_sync_has_heard():
        """It takes notices in order, so all is heard once it follows the last one's relay."""
        key, relay = Author(), us.relay()
        submit_all(us.system, [key.issue(us.owner, "repo"), key.event(10002, ("r", relay.ws))])
        us.status(relay, "live")

    few = steps(20)
    assert steps(300) < 3 * few


def test_a_reload_grows_with_the_new_denied_authors(call_meter, engine, alice):
    engine.host(alice, "repo")

    def cost(authors):
        denied = tuple(Author().npub for _ in range(authors))
        with call_meter.counting() as work:
            engine.ask(Reconfigure(replace(engine.system.settings, deny_authors=denied)))
            follow_settings(engine.system)
        assert len(engine.system.policy.bans.targets) == authors
        return work

    few, many = cost(30), cost(300)
    assert many.steps < 13 * few.steps and many.calls < 13 * few.calls
