import tempfile

from tests.actors.conftest import engine, start
from tests.admin.controls.conftest import hosted, server
from tests.support.git import git, try_git
from tests.support.server import wait_for

__all__ = ["engine", "hosted", "server", "start"]

MAIN = "refs/heads/main"


def can_fetch(url, oid, *options):
    """Whether a stranger who knows the id of an object can get it."""
    with tempfile.TemporaryDirectory() as empty:
        git(empty, "init", "--quiet", "--bare", "--template=")
        return try_git(empty, *options, "fetch", "--quiet", url, oid).returncode == 0


def main_of(server, owner, identifier):
    """As a visitor sees it. None if there is no such branch, or no such repository."""
    listing = try_git(".", "ls-remote", server.clone_url(owner, identifier), MAIN)
    return listing.stdout[:40] or None


def join(hosted, partner):
    """The owner and the partner name each other, so the partner gets a copy."""
    running, name = hosted.server, hosted.name
    running.publish(
        running.announcement(hosted.owner, name, maintainers=[partner]),
        running.announcement(partner, name, maintainers=[hosted.owner]),
    )
    wait_for(lambda: main_of(running, partner, name))
