"""Writing to a database past every rule of admission."""

from purgatorio.store import events
from purgatorio.store.events import Stage


def plant(database, event):
    """Serve the event, unless it is there already. Return its row's number."""
    if row := events.find_row(database, event.id):
        return row["seq"]
    older = "UPDATE events SET stage = 'replaced' WHERE coordinate = ?"
    database.execute(older, [event.coordinate])
    seq = events.add(database, event, Stage.SERVED, None)
    events.index_tags(database, event, seq)
    return seq
