"""Copying a data directory while it is in use."""
