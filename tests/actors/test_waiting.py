"""Waiting for one event, and asking what it waits for."""

import asyncio
import gc

import pytest

from purgatorio import (
    AwaitIdle,
    AwaitOutcome,
    DropEvent,
    Dropped,
    DropReason,
    EnqueueSync,
    Explain,
    PurgatorioError,
    Released,
)

A = "https://a.example/repo.git"


def test_a_release_is_awaited_before_while_and_after_the_event_is_held(engine, alice):
    commit = engine.fetcher.commit("one")
    engine.fetcher.offer(A, commit)
    state = alice.state("repo", commit)
    answers = [engine.system.ask_later(AwaitOutcome(state.id))]
    for event in (state, alice.announce("repo", A)):  # The state is parked at first.
        engine.submit(event)
        answers.append(engine.system.ask_later(AwaitOutcome(state.id)))
    engine.advance(0.4)
    assert not any(answer.done() for answer in answers)

    engine.advance(0.1)
    assert [answer.result(0) for answer in answers] == [Released(state, 0.5)] * 3
    engine.submit(alice.state("repo", {"refs/heads/other": commit}))
    engine.restart()
    assert engine.ask(AwaitOutcome(state.id)) == Released(state, 0.5)


def test_an_event_that_is_held_again_is_awaited_again(engine, alice):
    state, _ = engine.want(alice, "repo", A)
    engine.ask(DropEvent(state.id))
    past = engine.ask(AwaitOutcome(state.id))
    assert (past.event.id, past.reason) == (state.id, DropReason.CLEARED)

    engine.submit(state)
    outcome = engine.system.ask_later(AwaitOutcome(state.id))
    engine.advance(1800)
    assert outcome.result(0) == Dropped(state, DropReason.EXPIRED)


@pytest.mark.parametrize(("kind", "arguments"), [(AwaitOutcome, ["a" * 64]), (AwaitIdle, [])])
def test_a_wait_that_is_given_up_is_forgotten(engine, kind, arguments):
    def count_kept():
        engine.settle()
        gc.collect()
        return sum(type(one) is kind for one in gc.get_objects())

    system = engine.system
    engine.ask(EnqueueSync("repo", delay=1000))
    patient = system.ask_later(kind(*arguments))
    before = count_kept()

    system.tell(kind(*arguments))
    with pytest.raises(TimeoutError, match="not answered within 0 s"):
        system.ask(kind(*arguments), timeout=0)
    with pytest.raises(TimeoutError, match="not answered within 0 s"):
        asyncio.run(system.ask_async(kind(*arguments), timeout=0))
    cancelled = system.ask_later(kind(*arguments))
    engine.settle()
    assert cancelled.cancel()
    del cancelled

    assert count_kept() == before
    assert not patient.done()


@pytest.mark.parametrize("wrong", ["repo", "A" * 64, None])
def test_what_is_no_event_id_is_not_awaited_for_ever(engine, wrong):
    with pytest.raises(PurgatorioError, match="event_id must be 64"):
        engine.ask(AwaitOutcome(wrong))


def test_a_parked_event_is_explained_after_the_held_ones(engine, alice, bob):
    issue = bob.issue(alice, "repo")
    engine.submit(issue)
    state, _ = engine.want(alice, "repo", A)
    engine.advance(7)

    (parked,) = engine.ask(Explain(issue.id))
    assert (parked.parked, parked.age, parked.identifier) == (True, 7, "repo")
    assert alice.coordinate("repo") in parked.awaits
    assert [one.id for one in engine.ask(Explain("repo"))][1:] == [state.id, issue.id]
    assert [one.parked for one in engine.ask(Explain(limit=2))] == [False, False]
