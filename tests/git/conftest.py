"""Packs get into a repository as they do in life: by a fetch."""

from tests.git.fetch.conftest import client, connect, serve, stack, work

__all__ = ["client", "connect", "serve", "stack", "work"]
