"""What clients are doing, for the metrics."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class Traffic:
    """Plain counters. Only the event loop reads or writes them."""

    connections: int = 0
    subscriptions: int = 0
    git_processes: int = 0
    events: Counter[str] = field(default_factory=Counter)
    """By outcome: `served`, or the prefix of the OK message, such as `purgatory` or `invalid`."""
    git_requests: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By service (`upload-pack`, `receive-pack`) and outcome (`ok`, `refused`, `failed`)."""
