"""What programs can do besides sending messages."""
