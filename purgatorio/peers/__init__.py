"""Pulls events from the other relays that repositories and authors name (GRASP-02 and -03)."""
