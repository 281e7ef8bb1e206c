"""The change feed as JSON, for the command and for webhooks."""

from typing import get_args

import msgspec

from purgatorio.store.feed import Dropped, Entry, Gone, RefsChanged, Released

EVERY_ENTRY: tuple[type[Entry | Gone], ...] = (*get_args(Entry), Gone)


def as_json(entry: Entry | Gone) -> bytes:
    fields: dict[str, object]
    match entry:
        case RefsChanged(repo, updates):
            fields = {"type": "refs", "repo": str(repo), "updates": updates}
        case Released(event):
            fields = {"type": "released", "id": event.id, "event": event}
        case Gone(event_id):
            fields = {"type": "released", "id": event_id, "event": None}
        case Dropped(event, reason):
            fields = {"type": "dropped", "id": event.id, "reason": reason}
    return msgspec.json.encode({"seq": entry.seq, **fields})
