"""Git events, signed with our own code. Each is a second newer than the one before."""

import itertools
import time

from purgatorio.testing import Signer

_BASE = int(time.time()) - 10_000_000
_ticks = itertools.count()


class Author(Signer):
    def event(self, kind, *tags, content="", at=None):
        return self.sign(kind, tags, content, _BASE + next(_ticks) if at is None else at)

    def coordinate(self, identifier):
        return f"30617:{self.pubkey}:{identifier}"

    def announce(self, identifier, *clone, relays=(), maintainers=(), tags=(), at=None):
        optional = {
            "clone": clone,
            "relays": relays,
            "maintainers": [m.pubkey for m in maintainers],
        }
        present = [(name, *values) for name, values in optional.items() if values]
        return self.event(30617, ("d", identifier), *present, *tags, at=at)

    def state(self, identifier, refs, head="refs/heads/main", tags=(), at=None):
        """`refs` maps full names to object ids, or is just the commit of `main`."""
        refs = {"refs/heads/main": refs} if isinstance(refs, str) else refs
        head_tag = ("HEAD", f"ref: {head}")
        return self.event(30618, ("d", identifier), head_tag, *refs.items(), *tags, at=at)

    def pull_request(self, owner, identifier, commit, *clone, kind=1618, tags=(), at=None):
        own = [("a", owner.coordinate(identifier)), ("c", commit)]
        return self.event(kind, *own, *([("clone", *clone)] if clone else []), *tags, at=at)

    def issue(self, owner, identifier, content="It breaks", at=None):
        return self.event(1621, ("a", owner.coordinate(identifier)), content=content, at=at)

    def reply(self, root, content="Same here", at=None):
        return self.event(1111, ("E", root.id), ("e", root.id), content=content, at=at)

    def delete(self, *events):
        return self.event(5, *(("e", event.id) for event in events))
