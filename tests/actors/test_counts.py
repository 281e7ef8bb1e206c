"""What the commonest pieces of work cost, counted and not timed.

The profile is flat, so speed is lost one step at a time. A change that adds a step must raise the
number here, and its commit must say why.
"""

import os
import sqlite3
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest

from purgatorio import Origin, SubmitEvent
from purgatorio.messages.reports import SUBSCRIBERS
from purgatorio.messages.requests import SubmitEvents

URL = "https://a.example/repo.git"
# How many of these there are depends on what happens to share a transaction.
PER_BATCH = ("Flush", "Committed", "Done", "Wake", "BEGIN IMMEDIATE", "COMMIT")


@pytest.fixture
def counting(start, monkeypatch, carol):
    """Yields the engine, and a block in which its work is counted."""
    counts, last = Counter(), [None]

    def note_statement(statement):
        # SQLite reports a statement again for each trigger that it runs.
        if statement != last[0] and statement not in PER_BATCH:
            counts["commits" if statement.startswith("UPDATE server") else "statements"] += 1
        last[0] = statement

    def counted(name, function):
        def call(*arguments, **options):
            counts[name] += 1
            return function(*arguments, **options)

        return call

    def connect(*arguments, real=sqlite3.connect, **options):
        database = real(*arguments, **options)
        database.set_trace_callback(note_statement)
        return database

    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(os, "fsync", counted("syncs", os.fsync))
    monkeypatch.setattr(subprocess, "Popen", counted("processes", subprocess.Popen))
    engine = start()
    engine.host(carol, "first")  # Some things are looked up once.

    @contextmanager
    def block():
        counts.clear()
        before, result = len(engine.messages), {}
        yield result
        sent = (one for one in engine.messages[before:] if one.receiver != SUBSCRIBERS)
        result.update(counts, messages=sum(one.name not in PER_BATCH for one in sent))

    return engine, block


def test_mirroring_one_small_repository(counting, alice):
    engine, block = counting
    commit = engine.fetcher.commit("repo")
    engine.fetcher.offer(URL, commit)
    events = alice.announce("repo", URL), alice.state("repo", commit)
    with block() as counts:
        engine.ask(SubmitEvents([SubmitEvent(event, Origin.FILE) for event in events]))
        engine.advance(1)
    assert all(map(engine.is_served, events))
    assert counts == {"messages": 21, "statements": 32, "commits": 3, "syncs": 10, "processes": 1}


def test_one_issue(counting, alice, bob):
    engine, block = counting
    engine.host(alice, "repo")
    issue = bob.issue(alice, "repo")
    with block() as counts:
        engine.publish(issue)
    assert engine.is_served(issue)
    assert counts == {"messages": 2, "statements": 7, "commits": 1}


def test_one_push_with_its_state(counting, alice):
    engine, block = counting
    commit = engine.fetcher.commit("more", parent=engine.host(alice, "repo"))
    state = alice.state("repo", commit)
    with block() as counts:
        engine.publish(state)
        engine.push(alice, "repo", {"refs/heads/main": commit})
    assert engine.is_served(state)
    assert counts == {"messages": 11, "statements": 21, "commits": 3, "syncs": 3, "processes": 1}


def test_holding_one_pull_request(counting, alice, bob):
    engine, block = counting
    engine.host(alice, "repo")
    engine.publish(bob.pull_request(alice, "repo", "1" * 40))
    request = bob.pull_request(alice, "repo", "2" * 40)
    with block() as counts:
        engine.publish(request)
    assert not engine.is_served(request)
    assert counts == {"messages": 5, "statements": 10, "commits": 1}
