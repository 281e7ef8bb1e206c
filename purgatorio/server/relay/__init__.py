"""The Nostr relay: events from clients, and their queries."""
