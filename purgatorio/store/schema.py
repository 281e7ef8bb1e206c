"""The tables of the current format. Any change to them is a new format, with a migration."""

# `arrived` and `expires` count seconds of running time; `at` and `expiration` are Unix times.
TABLES = """
-- Served events alone, so that no query can leak a held one. Only git events have an identifier.
-- A deletion or ban sets a git event's expiration to 0, which hides it until its refs have gone.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    expiration INTEGER,
    identifier TEXT,
    json BLOB NOT NULL
);
CREATE INDEX events_by_time ON events (created_at);
CREATE INDEX events_by_kind ON events (kind, created_at);
CREATE INDEX events_by_author ON events (pubkey, created_at);
CREATE UNIQUE INDEX events_by_coordinate ON events (coordinate) WHERE coordinate IS NOT NULL;
CREATE INDEX events_by_expiration ON events (expiration) WHERE expiration IS NOT NULL;
CREATE INDEX events_by_identifier ON events (identifier, kind) WHERE identifier IS NOT NULL;
CREATE INDEX git_events_by_expiration ON events (identifier, expiration)
    WHERE identifier IS NOT NULL AND expiration IS NOT NULL;

-- The first value of each one-letter tag of a served event.
CREATE TABLE tags (
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (name, value, created_at, seq)
) WITHOUT ROWID;

-- What authors have deleted. The target is an id, a coordinate, or * for everything;
-- `public <coordinate>` is the public versions of an announcement that has turned private.
CREATE TABLE tombstones (
    author TEXT NOT NULL,
    target TEXT NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (author, target)
) WITHOUT ROWID;

-- The tombstones of requests that have matched nothing since they came. A match moves them above.
CREATE TABLE unmatched (
    author TEXT NOT NULL,
    target TEXT NOT NULL,
    until INTEGER NOT NULL,
    id BLOB NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (author, target, id)
) WITHOUT ROWID;
CREATE INDEX unmatched_by_request ON unmatched (id);

-- One row while tombstones are only recorded, and have no effect.
CREATE TABLE ignoring_deletions (since REAL NOT NULL);

-- It begins like `events`. Two columns are JSON lists: `also_named`, a pull request's further
-- identifiers, and `found`, those of a state's objects that are here.
CREATE TABLE held (
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    expiration INTEGER,
    identifier TEXT,
    origin TEXT NOT NULL,
    arrived REAL NOT NULL,
    expires REAL NOT NULL,
    dormant INTEGER NOT NULL,
    also_named TEXT,
    found TEXT NOT NULL,
    json BLOB NOT NULL
);
CREATE INDEX held_by_identifier ON held (identifier);
CREATE INDEX held_by_arrival ON held (arrived) WHERE NOT dormant;
CREATE INDEX held_by_author ON held (pubkey);
CREATE INDEX held_naming_others ON held (also_named) WHERE also_named IS NOT NULL;

CREATE TABLE repositories (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    hosting TEXT NOT NULL,
    was_served INTEGER NOT NULL,
    keeps_refs INTEGER NOT NULL,
    since REAL NOT NULL,
    sources TEXT,
    PRIMARY KEY (identifier, owner)
) WITHOUT ROWID;

-- Every refs/nostr/<id> ref. One that expires is a placeholder. One is unsettled from when its
-- pull request comes or goes until its own family has taken note.
CREATE TABLE pull_refs (
    id TEXT NOT NULL,
    identifier TEXT NOT NULL,
    owner TEXT NOT NULL,
    contributor INTEGER NOT NULL,
    oid TEXT NOT NULL,
    arrived REAL NOT NULL,
    expires REAL,
    unsettled INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (id, identifier, owner, contributor)
) WITHOUT ROWID;
CREATE INDEX pull_refs_by_identifier ON pull_refs (identifier, owner);
CREATE INDEX placeholders ON pull_refs (identifier, expires) WHERE expires IS NOT NULL;
CREATE INDEX unsettled_pull_refs ON pull_refs (identifier) WHERE unsettled;

-- Repositories whose files may lag behind the events.
CREATE TABLE dirty (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    contributor INTEGER NOT NULL,
    PRIMARY KEY (owner, identifier, contributor)
) WITHOUT ROWID;

-- Repositories that lack objects of served events, and are aligned again until they have them.
CREATE TABLE incomplete (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    PRIMARY KEY (owner, identifier)
) WITHOUT ROWID;

-- States that were once a repository's current one.
CREATE TABLE history (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    id TEXT NOT NULL,
    author TEXT NOT NULL,
    at REAL NOT NULL,
    json BLOB NOT NULL,
    PRIMARY KEY (owner, identifier, id)
);
CREATE INDEX history_by_author ON history (author);

-- Events that expired in purgatory or were refused. Only the former keep their JSON, for a while.
CREATE TABLE departed (
    id TEXT PRIMARY KEY,
    expired INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    author TEXT NOT NULL,
    identifier TEXT,
    origin TEXT NOT NULL,
    reason TEXT NOT NULL,
    at REAL NOT NULL,
    json BLOB
);
CREATE INDEX departed_by_identifier ON departed (identifier) WHERE identifier IS NOT NULL;
CREATE INDEX departed_by_time ON departed (expired, at);

-- What each source last answered, while something is missing.
CREATE TABLE attempts (
    identifier TEXT NOT NULL,
    url TEXT NOT NULL,
    result TEXT NOT NULL,
    detail TEXT NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (identifier, url)
);

-- Throttles as they stood at the last clean stop, in Unix time.
CREATE TABLE throttles (domain TEXT PRIMARY KEY, starts TEXT NOT NULL, paused_until REAL NOT NULL);

-- Keys that had no part in any repository when they last sent a profile, oldest first.
CREATE TABLE strangers (pubkey TEXT PRIMARY KEY, at REAL NOT NULL);

-- Served states whose authors have since lost their authority.
CREATE TABLE orphans (id BLOB PRIMARY KEY) WITHOUT ROWID;

-- The change feed. A `released` entry finds its event by id; a `dropped` one outlasts its event.
CREATE TABLE feed (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    type TEXT NOT NULL,
    id BLOB,
    waited REAL,
    reason TEXT,
    pubkey TEXT,
    kind INTEGER,
    created_at INTEGER,
    repo TEXT,
    updates TEXT
);

-- Events that were served and have been replaced, for as long as the feed may name them.
CREATE TABLE replaced (
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    at REAL NOT NULL,
    json BLOB NOT NULL
);
CREATE INDEX replaced_by_author ON replaced (pubkey);

-- Each ref, and a HEAD that has moved, as the feed last told of it.
CREATE TABLE told_refs (
    repo TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (repo, name)
) WITHOUT ROWID;

-- `nip34/bans.py` says how a target is spelled.
CREATE TABLE bans (
    target TEXT NOT NULL,
    reason TEXT NOT NULL,
    at REAL NOT NULL,
    source TEXT NOT NULL,
    PRIMARY KEY (target, source)
);

-- What the bans have taken out of `events` and `held`. A git event that none covers any more
-- is returning until its family has it again. `under` is the banned repository that an event
-- belongs to, since what links the two may be deleted meanwhile.
CREATE TABLE hidden (
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    identifier TEXT,
    under TEXT,
    is_returning INTEGER NOT NULL,
    oids TEXT NOT NULL,
    belongings BLOB NOT NULL,
    json BLOB NOT NULL
);
CREATE INDEX hidden_by_author ON hidden (pubkey);
CREATE INDEX hidden_by_identifier ON hidden (identifier, is_returning) WHERE identifier IS NOT NULL;

-- Destroyed events, which are refused for as long as that target is banned.
CREATE TABLE purged (id BLOB PRIMARY KEY, target TEXT NOT NULL) WITHOUT ROWID;

-- The repository, by coordinate, whose quota a served piece of discussion counts against.
CREATE TABLE homes (seq INTEGER PRIMARY KEY, repo TEXT NOT NULL, bytes INTEGER NOT NULL);

-- The sums of `homes`.
CREATE TABLE usage (
    repo TEXT PRIMARY KEY,
    events INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TRIGGER charge AFTER INSERT ON homes BEGIN
    INSERT INTO usage VALUES (new.repo, 1, new.bytes)
        ON CONFLICT DO UPDATE SET events = events + 1, bytes = bytes + new.bytes;
END;
CREATE TRIGGER refund AFTER DELETE ON homes BEGIN
    UPDATE usage SET events = events - 1, bytes = bytes - old.bytes WHERE repo = old.repo;
    DELETE FROM usage WHERE repo = old.repo AND events = 0;
END;
CREATE TRIGGER leave_home AFTER DELETE ON events BEGIN
    DELETE FROM homes WHERE seq = old.seq;
END;

-- One row: the running time so far, the domain last served under, and what tells this
-- database and its backups from any other.
CREATE TABLE server (uptime REAL NOT NULL, domain TEXT, identity TEXT NOT NULL);
INSERT INTO server VALUES (0, NULL, hex(randomblob(16)));
"""
