"""Holds Nostr git events until their commits arrive.

The names listed in `public.py` and in `purgatorio.testing` are the whole public surface. They are
imported on first use, so that the command is in charge before anything slow loads.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from purgatorio.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        public = import_module("purgatorio.public")
        if name == "__all__":
            return sorted(one for one in vars(public) if not one.startswith("_"))
        if name.startswith("_") or not hasattr(public, name):
            raise AttributeError(f"module 'purgatorio' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
