"""Pulls events from the other relays that repositories name (GRASP-02)."""

from purgatorio.sync.sync import PeerSync

__all__ = ["PeerSync"]
