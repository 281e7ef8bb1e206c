"""Git on disk and on the wire."""
