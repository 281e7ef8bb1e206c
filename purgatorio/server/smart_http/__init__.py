"""Git smart HTTP: clones, and pushes into quarantine."""
