"""Nostr: events, keys, filters and their encodings."""
