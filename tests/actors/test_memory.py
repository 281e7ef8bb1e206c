"""The database is the record: memory has only what is held or busy."""

from purgatorio.actors.holding.rounds import MAX_IDLE_FAMILIES
from purgatorio.messages.requests import Realign

MAIN = "refs/heads/main"


def families(engine):
    return engine.core.holding.rounds.families


def test_a_start_loads_nothing_that_is_merely_served(engine, alice):
    commit = engine.host(alice, "repo")
    engine.restart()
    assert families(engine) == {}
    assert engine.refs(alice, "repo") == {MAIN: commit}


def test_served_pull_requests_leave_memory_at_once_and_idle_families_later(engine, alice, bob):
    commit = engine.host(alice, "repo")
    request = bob.pull_request(alice, "repo", commit)
    engine.publish(request)
    assert engine.is_served(request)
    assert (families(engine)["repo"].requests, families(engine)["repo"].pull_refs) == ({}, {})
    engine.advance(601)
    assert families(engine) == {}


def test_a_family_that_has_left_memory_is_still_hunted_and_released(engine, alice):
    urls = {name: f"https://a.example/{name}.git" for name in "abc"}
    states = [engine.want(alice, name, url, offered=True)[0] for name, url in urls.items()]
    for number in range(MAX_IDLE_FAMILIES):
        engine.ask(Realign(f"other-{number}"))
    assert families(engine).keys().isdisjoint(urls)
    engine.advance(1)
    assert all(map(engine.is_served, states))
