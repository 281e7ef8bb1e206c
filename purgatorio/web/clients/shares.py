"""Fairness between addresses."""

import asyncio
from weakref import WeakValueDictionary


class Shares:
    """Keeps one address from taking the whole of a pool that everybody waits for."""

    def __init__(self, pool_size: int) -> None:
        self._size = max(1, pool_size * 3 // 4)
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, address: str) -> asyncio.Semaphore:
        return self._shares.setdefault(address, asyncio.Semaphore(self._size))
