import sqlite3
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.actors.conftest import engine, start

__all__ = ["engine", "start"]

MAIN = "refs/heads/main"


def advance(engine, signer, commit, owner=None, identifier="repo"):
    """Sign the commit as `main`, and push it. Return the state."""
    state = signer.state(identifier, commit)
    engine.publish(state)
    engine.push(owner or signer, identifier, {MAIN: commit})
    return state


@dataclass
class Work:
    steps: int = 0
    """Of SQLite's virtual machine."""
    calls: int = 0
    """Of functions, in Python or in C."""


class Meter:
    """Counts in every thread and connection that is started after it."""

    STEPS_PER_TICK = 10

    def __init__(self):
        self._work = None

    @contextmanager
    def counting(self):
        self._work = work = Work()
        try:
            yield work
        finally:
            self._work = None

    def tick(self):
        if work := self._work:
            work.steps += self.STEPS_PER_TICK

    def profile(self, frame, event, _):
        is_call = event in ("call", "c_call")
        if (work := self._work) and is_call and "purgatorio" in frame.f_globals.get("__name__", ""):
            work.calls += 1


@pytest.fixture
def meter(monkeypatch):
    meter, real_connect = Meter(), sqlite3.connect

    def connect(*arguments, **options):
        database = real_connect(*arguments, **options)
        database.set_progress_handler(meter.tick, meter.STEPS_PER_TICK)
        return database

    monkeypatch.setattr(sqlite3, "connect", connect)
    return meter


@pytest.fixture
def call_meter(meter):
    """Counting calls slows everything, so it is asked for apart."""
    threading.setprofile(meter.profile)
    sys.setprofile(meter.profile)
    yield meter
    sys.setprofile(None)
    threading.setprofile(None)
