"""Remembers git's lists of refs. Most requests ask for nothing else, and find nothing new."""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from purgatorio.git.repository import Repository
from purgatorio.settings import KIB

_ENTRIES = 256
_LARGEST = 64 * KIB


class Listings:
    def __init__(self) -> None:
        self._answers: OrderedDict[bytes, bytes] = OrderedDict()

    async def get(
        self, repository: Repository, question: bytes, ask: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        key = _key(repository, question)
        if key is not None and key in self._answers:
            self._answers.move_to_end(key)
            return self._answers[key]
        answer = await ask()
        # If the refs moved meanwhile, the answer may be about either version.
        if key is not None and len(answer) <= _LARGEST and key == _key(repository, question):
            self._answers[key] = answer
            if len(self._answers) > _ENTRIES:
                self._answers.popitem(last=False)
        return answer


def _key(repository: Repository, question: bytes) -> bytes | None:
    """A digest of all that the answer depends on; None if that is not quick to tell."""
    refs = repository.path / "packed-refs"
    try:
        status = refs.stat()
        if status.st_size > _LARGEST or os.listdir(repository.path / "refs"):
            return None
        parts = (repository, status.st_mtime_ns, refs.read_bytes(), repository.head(), question)
    except OSError:
        return None
    return hashlib.sha256(repr(parts).encode()).digest()
