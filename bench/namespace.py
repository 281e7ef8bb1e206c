"""Namespaces: only loopback for programs that dial public relays unasked, and small disks."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ISOLATED_VARIABLE = "BENCH_ISOLATED"
"""Set once the benchmarks have restarted with a network and mounts of their own."""
NO_SMALL_DISK = "needs a mount namespace"

_THEN = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")


@cache
def namespace_command(*options: str) -> tuple[str, ...] | None:
    """What to put before a command to run it in a new one; None if that is not allowed."""
    for user in ((), ("--map-root-user",)) if shutil.which("unshare") else ():
        command = ("unshare", *user, "--net", *options, *_THEN)
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    return None


def has_only_loopback() -> bool:
    """Some kernels put idle tunnel devices into every namespace, so names alone do not tell."""
    if not shutil.which("ip"):
        return False
    up = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, text=True).stdout
    return [line.split(": ")[1] for line in up.splitlines()] == ["lo"]


def can_mount() -> bool:
    return ISOLATED_VARIABLE in os.environ


@contextmanager
def small_disk(directory: Path, size: int) -> Iterator[Path]:
    """A file system of this many bytes, in memory."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)
