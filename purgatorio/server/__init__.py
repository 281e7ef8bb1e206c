"""The `serve` command: one port for the relay, git and the pages."""
