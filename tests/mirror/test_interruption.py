import signal
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from purgatorio import Settings
from purgatorio.git.directory import DataDirectory
from purgatorio.mirror.mirror_run import MirrorRun


def test_an_interrupt_that_does_not_wake_the_waiting_thread_still_ends_the_run(tmp_path):
    answer = Future()
    system = SimpleNamespace(
        data=DataDirectory(tmp_path), settings=Settings(), ask_later=lambda _: answer
    )
    run = MirrorRun(system, None)
    interrupt = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])  # In its own thread.
    give_up = threading.Timer(10, answer.set_result, [None])
    try:
        with pytest.raises(KeyboardInterrupt):
            give_up.start()
            interrupt.start()
            run.serve_stateless()
    finally:
        give_up.cancel()
    assert not answer.done()
