"""How far a receiver has got. The disk lags behind, so a kill repeats entries and skips none."""

import asyncio
import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor

from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import replace_file

log = logging.getLogger("purgatorio.webhooks")

_SAVE_SECONDS = 1.0


class Position:
    def __init__(self, data: DataDirectory, url: str) -> None:
        self._path = data.root / "webhooks" / hashlib.sha256(url.encode()).hexdigest()
        self.seq = self._saved = self._load()
        self._moved = asyncio.Event()

    def move_to(self, seq: int) -> None:
        self.seq = seq
        self._moved.set()

    async def keep_saving(self) -> None:
        """Runs until it is cancelled, and then saves once more."""
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1) as disk:  # One thread, so that saves never overlap.
            try:
                while await self._moved.wait():
                    await asyncio.sleep(_SAVE_SECONDS)
                    self._moved.clear()
                    await loop.run_in_executor(disk, self._save, self.seq)
            finally:
                await loop.run_in_executor(disk, self._save, self.seq)

    def _load(self) -> int:
        try:
            if 0 <= (seq := int(self._path.read_text("ascii"))) < 2**63:
                return seq
        except FileNotFoundError:
            return 0
        except (OSError, ValueError):
            pass
        log.warning("cannot read %s; its webhook starts from the oldest entry", self._path)
        return 0

    def _save(self, seq: int) -> None:
        try:
            if seq != self._saved:
                self._path.parent.mkdir(exist_ok=True)
                replace_file(self._path, b"%d\n" % seq)
                self._saved = seq
        except OSError as error:
            log.warning("cannot write %s, so a restart will repeat entries: %s", self._path, error)
