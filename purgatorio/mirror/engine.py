"""Starts the engine for a command that copies."""

from dataclasses import replace

from purgatorio.actors.system import System
from purgatorio.git.directory import DataDirectory
from purgatorio.nostr.keys import Signer
from purgatorio.settings import Settings


def start_engine(settings: Settings, member_key: Signer | None) -> System:
    """What is read with a member's key stays private."""
    if not (member_key or settings.private or DataDirectory(settings.data).is_private):
        return System(settings, None)
    from purgatorio.peers.credentials import DiscreetFetcher

    settings = replace(settings, private=True)
    return System(settings, DiscreetFetcher(settings, member_key))
