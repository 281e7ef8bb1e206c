"""Pulls events from the other relays that repositories name (GRASP-02)."""

from purgatorio.producers.peers.sync import PeerSync

__all__ = ["PeerSync"]
