"""Checking a data directory against the signatures in it, and mending it."""
