"""Pulls events from the other relays that repositories name (GRASP-02)."""
