"""Test code that uses Purgatorio, through the real actors, without sleeping or a network.

Needs the `testing` extra.
"""

from purgatorio.nostr.keys import Signer
from purgatorio.testing.fetcher import FetchCall, ScriptedFetcher
from purgatorio.testing.frozen import FrozenSystem

__all__ = ["FetchCall", "FrozenSystem", "ScriptedFetcher", "Signer"]
