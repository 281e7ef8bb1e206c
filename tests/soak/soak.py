"""Steady traffic against one server, watching what its process holds."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from purgatorio.cli.demo.host import GitHost
from tests.soak.traffic import Traffic
from tests.support.cli import COMMAND
from tests.support.server import BUSY, Server

RELAY_ACTIONS_PER_SECOND = 40
SAMPLES = 120


class Usage(NamedTuple):
    threads: int
    descriptors: int
    mebibytes: float

    @classmethod
    def of(cls, pid):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = {name: value.split() for name, _, value in (s.partition(":") for s in lines)}
        descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
        return cls(int(status["Threads"][0]), descriptors, int(status["VmRSS"][0]) / 1024)


def peaks(samples, parts=4):
    """The highest readings in each part of the run."""
    size = len(samples) // parts
    chunks = (samples[part * size : (part + 1) * size] for part in range(parts))
    return [Usage(*map(max, zip(*chunk, strict=True))) for chunk in chunks]


def still_growing(samples):
    """What is higher in the last quarter than in the second, beyond a transfer's worth."""
    _, early, _, late = peaks(samples)
    allowed = Usage(early.threads + 3, early.descriptors + 20, early.mebibytes * 1.1)
    return [name for name, a, b in zip(Usage._fields, allowed, late, strict=True) if b > a]


def run(root, seconds, connections, git_pause=1.0, on_sample=lambda _: None):
    settings = BUSY | {"hold_seconds": 60, "max_connections_per_address": connections + 50}
    with (
        GitHost("127.0.0.2") as host,
        Server(root / "data", command=COMMAND, **settings) as server,
        Server(root / "peer", host="127.0.0.3", **BUSY) as peer,
        closing(Traffic(root, server, host, peer, connections)) as traffic,
    ):
        over, samples = threading.Event(), []

        def repeat(action, pause):
            due, number = time.monotonic(), 0
            while not over.wait(max(0, due - time.monotonic())):
                action(number)
                due, number = max(due + pause, time.monotonic() - 1), number + 1

        with ThreadPoolExecutor(2) as threads:
            relay = threads.submit(
                repeat, lambda _: traffic.use_relay(), 1 / RELAY_ACTIONS_PER_SECOND
            )
            git = threads.submit(repeat, traffic.use_git, git_pause)
            try:
                while len(samples) < SAMPLES and not (relay.done() or git.done()):
                    time.sleep(seconds / SAMPLES)
                    samples.append(Usage.of(server.process.pid))
                    on_sample(samples)
            finally:
                over.set()
            relay.result()
            git.result()
        traffic.check_nothing_lost()
        server.assert_verifies()
    return samples, traffic.tally
