"""Logs on standard error, as text or as one JSON object a line."""

import json
import logging
import sys
from datetime import UTC, datetime

from purgatorio.nostr import kinds
from purgatorio.nostr.event import Event
from purgatorio.settings import Settings
from purgatorio.text import printable, without_secret_keys

_LONGEST_MESSAGE = 2000


class _Handler(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # Looked up each time, so that a live display can put the line above itself.
            print(without_secret_keys(self.format(record)), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            entry = {"time": time, "level": level, "logger": record.name, "message": message}
            return json.dumps(entry | ({"exception": trace} if trace else {}))
        lines = [f"{time} {level:7} {message}", *trace.splitlines()]
        return "\n".join(printable(line, _LONGEST_MESSAGE) for line in lines)


def configure_logging(settings: Settings) -> None:
    handler = _Handler(settings.log_format == "json")
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("purgatorio").setLevel(settings.log_level.upper())


def label(event: Event) -> str:
    name = f" of {event.value('d')}" if event.value("d") else ""
    return f"{kinds.noun(event.kind)} {event.id[:12]}{name}"
