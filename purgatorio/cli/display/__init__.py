"""What the commands print. Only the command that runs imports it."""
