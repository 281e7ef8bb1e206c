"""Runs a test where loopback is the only network: for programs that dial public relays unasked."""

import functools
import os
import subprocess
import sys

import pytest

from bench.namespace import has_only_loopback, namespace_command
from tests.support.cli import ROOT

_INSIDE = "TEST_IN_LOOPBACK_NAMESPACE"


def loopback_only(test):
    """Rerun the test, alone, in a pytest inside a new namespace; skip it if there can be none.

    Its fixtures are also set up outside, so start servers and clients in its body.
    """

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        if os.environ.get(_INSIDE):
            assert has_only_loopback(), "the namespace has more than loopback"
            return test(*arguments, **fixtures)
        # With its own process ids too, so that nothing outlives the test.
        isolated = namespace_command("--pid", "--kill-child")
        if isolated is None:
            pytest.skip("cannot make a network namespace here")
        name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        inner = [sys.executable, "-m", "pytest", "-n0", "-q", "-p", "no:cacheprovider", name]
        done = subprocess.run(
            [*isolated, *inner],
            cwd=ROOT,
            env=os.environ | {_INSIDE: "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode != 0 or "1 passed" not in done.stdout:
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        return None

    return run
