import os
import signal

import pytest
from hypothesis import settings

from tests.support.events import Author

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and our child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PURGATORIO_"):
            monkeypatch.delenv(name)


@pytest.fixture
def alice():
    return Author()


@pytest.fixture
def bob():
    return Author()


@pytest.fixture
def carol():
    return Author()
