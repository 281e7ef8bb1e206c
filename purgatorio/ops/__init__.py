"""What operators do: look inside, retry, verify and back up."""
