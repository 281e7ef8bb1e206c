import os
import subprocess
import sys
from collections import Counter

import pytest

from actors.purgatory.hunts import Hunts
from actors.throttle import Throttle
from tests.simulation.scheduler import Violation
from tests.simulation.world import simulate
from tests.support.cli import ROOT

MISHAPS = ("kill", "clean stop", "store failure", "disk failure")
OUTCOMES = ("Released", "Expired", "FetchQueued", "turn", "push")


@pytest.mark.parametrize("first", [0, 60, 120])
def test_promises_hold(first):
    seen = Counter()
    for seed in range(first, first + 60):
        try:
            seen += simulate(seed).seen
        except Violation as violation:
            pytest.fail(f"{violation}\nreplay: python -m tests.simulation --first {seed} --trace")
    assert [name for name in (*MISHAPS, *OUTCOMES) if not seen[name]] == []


def test_a_seed_replays_in_another_process():
    def run(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--seeds", "12"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)

    assert run("1") == run("2")


def without_the_window_timer(patch):
    real = Throttle.next_due
    patch(Throttle, "next_due", lambda t, now: real(t, now) if t.report(now).paused_for else None)


def without_the_slot_release(patch):
    patch(Throttle, "_free", lambda throttle, job_id: throttle._unstarted.discard(job_id))


def without_the_mid_hunt_enqueue(patch):
    real = Hunts.enqueue

    def enqueue(hunts, identifier, delay):
        if not (identifier in hunts.queue and hunts.queue[identifier].running):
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


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (without_the_window_timer, "idle"),
        (without_the_slot_release, "leak"),
        (without_the_mid_hunt_enqueue, "late hunt"),
        (without_the_window, "limits"),
        (with_the_queue_in_name_order, "fairness"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_damage_is_caught(damage, rule, monkeypatch):
    damage(monkeypatch.setattr)
    for seed in range(180):
        try:
            simulate(seed)
        except Violation as violation:
            assert violation.rule == rule
            return
    pytest.fail("no seed noticed")
