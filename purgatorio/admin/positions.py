"""How far each receiver has got. The disk lags behind, so a kill repeats entries and skips none.

A position is the file `webhooks/PLACE-RANK-URL`. URL is the SHA-256 of the whole URL, and PLACE
that of the URL without password and query, which may change. RANK counts the URLs of one place.
"""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from purgatorio.git.directory import DataDirectory
from purgatorio.git.files import replace_file, sync_directory

log = logging.getLogger("purgatorio.webhooks")

_SAVE_SECONDS = 1.0


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def positions_of(urls: Sequence[str], data: DataDirectory, last_seq: int) -> list["Position"]:
    """A new receiver starts from `last_seq`, which is on disk when this returns."""
    home, found = data.root / "webhooks", {}
    for place in dict.fromkeys(map(without_secrets, urls)):
        here = [url for url in urls if without_secrets(url) == place]
        own = tuple(map(_digest, here))
        files = sorted(home.glob(f"{_digest(place)}-*"))
        left_over = [file for file in files if not file.name.endswith((*own, ".lock"))]
        for rank, url in enumerate(here):
            # Earlier releases named the file by URL alone.
            former = next(home.glob(f"*{_digest(url)}"), None)
            if former is None and left_over:
                former = left_over.pop(0)
            path = home / f"{_digest(place)}-{rank:03}-{_digest(url)}"
            found[url] = Position(path, former, last_seq)
        # The rest belong to removed receivers. They lose their PLACE, so that no other takes them.
        for file in left_over:
            with suppress(OSError):
                file.replace(home / file.name.rpartition("-")[2])
    return [found[url] for url in urls]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Position:
    """It takes over the `former` file, if there is one."""

    def __init__(self, path: Path, former: Path | None, last_seq: int) -> None:
        self._path = path
        self._saved = self._take_over(former) if former else None
        self.was_lost = former is not None and self._saved is None
        self.seq = last_seq if self._saved is None else self._saved
        self._moved = asyncio.Event()
        self._save(self.seq)

    def move_to(self, seq: int) -> None:
        self.seq = seq
        self._moved.set()

    async def keep_saving(self) -> None:
        """Runs until it is cancelled, and then saves once more."""
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1) as disk:  # One thread, so that saves never overlap.
            try:
                while True:
                    await self._moved.wait()
                    await asyncio.sleep(_SAVE_SECONDS)
                    self._moved.clear()
                    await loop.run_in_executor(disk, self._save, self.seq)
            finally:
                await loop.run_in_executor(disk, self._save, self.seq)

    def _take_over(self, former: Path) -> int | None:
        try:
            former.replace(self._path)
        except OSError:
            self._path = former  # A full disk must not cost the position.
        try:
            seq = int(self._path.read_text("ascii"))
        except (OSError, ValueError):
            return None
        return seq if 0 <= seq < 2**63 else None

    def _save(self, seq: int) -> None:
        if seq == self._saved:
            return
        home = self._path.parent
        try:
            if not home.exists():
                home.mkdir()
                sync_directory(home.parent)
            replace_file(self._path, b"%d\n" % seq)
            self._saved = seq
        except OSError as error:
            log.warning("cannot write %s, so a restart loses the position: %s", self._path, error)
