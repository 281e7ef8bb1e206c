"""Test code that uses Purgatorio, through the real actors, without sleeping or a network.

Needs the `testing` extra. With a `freeze_time` of your own, call `settle` after each `tick`.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

from purgatorio.nostr.keys import Signer
from purgatorio.testing.frozen import FrozenSystem, settle
from purgatorio.testing.scripted import FetchCall, ScriptedFetcher
