"""Runs a test where loopback is the only network: for programs that dial public relays unasked."""

import functools
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.cli import ROOT

_INSIDE = "TEST_IN_LOOPBACK_NAMESPACE"
_THEN = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")


@functools.cache
def namespace_command():
    """What to put before a command to run it in a new namespace; None if that is not allowed."""
    if shutil.which("unshare") and shutil.which("ip"):
        # With its own process ids too, so that nothing outlives the command.
        own = ("--net", "--pid", "--kill-child")
        for options in (own, ("--map-root-user", *own)):
            command = ("unshare", *options, *_THEN)
            if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
                return command
    return None


def loopback_only(test):
    """Rerun the test, alone, in a pytest inside a new namespace; skip it if there can be none.

    Its fixtures are also set up outside, so start servers and clients in its body.
    """

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        if os.environ.get(_INSIDE):
            assert _has_no_route_out(), "the namespace has more than loopback"
            return test(*arguments, **fixtures)
        if namespace_command() is None:
            pytest.skip("cannot make a network namespace here")
        name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        inner = [sys.executable, "-m", "pytest", "-n0", "-q", "-p", "no:cacheprovider", name]
        done = subprocess.run(
            [*namespace_command(), *inner],
            cwd=ROOT,
            env=os.environ | {_INSIDE: "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode != 0 or "1 passed" not in done.stdout:
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        return None

    return run


def _has_no_route_out():
    """Some kernels put idle tunnel devices into every namespace, so names alone do not tell."""
    up = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, text=True).stdout
    return [line.split(": ")[1] for line in up.splitlines()] == ["lo"]
