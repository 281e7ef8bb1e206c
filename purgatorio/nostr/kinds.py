"""The event kinds that get special treatment."""

METADATA = 0
DELETION = 5
VANISH = 62
PATCH = 1617
PULL_REQUEST = 1618
PULL_REQUEST_UPDATE = 1619
ISSUE = 1621
ASSET = 3063
RELAY_LIST = 10002
SERVER_LIST = 10317
PRIVATE_RELAY_LIST = 10318
BLOSSOM_LIST = 10063
AUTH = 22242
HTTP_AUTH = 27235
RELEASE = 30063
ANNOUNCEMENT = 30617
STATE = 30618

PULL_REQUESTS = frozenset({PULL_REQUEST, PULL_REQUEST_UPDATE})
ROOTS = frozenset({PATCH, PULL_REQUEST, ISSUE})
REPOSITORY = frozenset({ANNOUNCEMENT, STATE})
GIT = PULL_REQUESTS | REPOSITORY
ERASERS = frozenset({DELETION, VANISH})
PROFILES = frozenset({METADATA, RELAY_LIST, SERVER_LIST, PRIVATE_RELAY_LIST, BLOSSOM_LIST})
SITES = frozenset({15128, 35128})
"""What `ngit nsite` publishes. They refer to nothing, and belong to their author's repositories."""
REGULAR = range(4, 10000)
"""Most events. None of these replaces another."""
NEED_NO_RELATION = ERASERS | PROFILES | REPOSITORY


def is_replaceable(kind: int) -> bool:
    return kind in (0, 3) or 10000 <= kind < 20000


def is_ephemeral(kind: int) -> bool:
    return 20000 <= kind < 30000


def is_addressable(kind: int) -> bool:
    return 30000 <= kind < 40000


def noun(kind: int) -> str:
    nouns = {
        ANNOUNCEMENT: "announcement",
        STATE: "state",
        PULL_REQUEST: "pull request",
        PULL_REQUEST_UPDATE: "pull request update",
        PATCH: "patch",
        ISSUE: "issue",
    }
    return nouns.get(kind, f"kind {kind} event")
