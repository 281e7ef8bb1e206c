"""What sends messages in: event files, the relay, git pushes and peer sync."""
