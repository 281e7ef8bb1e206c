"""A network namespace with only loopback, for programs that dial public relays unasked."""

import shutil
import subprocess
from functools import cache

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
