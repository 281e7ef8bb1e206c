"""Fetching git objects from other hosts."""
