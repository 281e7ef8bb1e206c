"""How delivery to one receiver stands. These fields are keys of `status --json`."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class WebhookStatus:
    url: str
    """Without a password or query."""
    delivered: int
    """The `seq` that it goes on after."""
    behind: int
    failures: int
    """In a row."""
    retry_in: float | None
    problem: str
    gap: str
    """The last break in the feed that it was taken past, since start-up."""
