"""The tables of the current format. Any change to them is a new format, with a migration."""

# `arrived` and `expires` count seconds of running time; `at`, `since` and `expiration` are Unix
# times. `events.py` says what `stage`, `hidden` and `unsettled` mean.
TABLES = """
-- Every event that is kept, for whatever purpose. Only git events have an identifier.
-- `home` is the repository, by coordinate, that it belongs to and goes out of view with.
-- `since` is when it began to be kept for a while only. `belongings` return with a git event.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id BLOB NOT NULL UNIQUE,
    pubkey BLOB NOT NULL,
    kind INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    coordinate TEXT,
    expiration INTEGER,
    identifier TEXT,
    bytes INTEGER NOT NULL,
    stage TEXT NOT NULL,
    hidden TEXT,
    unsettled INTEGER NOT NULL DEFAULT 0,
    home TEXT,
    since REAL,
    belongings BLOB
);
CREATE INDEX events_by_time ON events (created_at) WHERE stage = 'served' AND hidden IS NULL;
CREATE INDEX events_by_kind ON events (kind, created_at) WHERE stage = 'served' AND hidden IS NULL;
CREATE INDEX events_by_author ON events (pubkey, stage, hidden, created_at);
CREATE INDEX events_by_coordinate ON events (coordinate, stage) WHERE coordinate IS NOT NULL;
CREATE INDEX events_by_expiration ON events (expiration) WHERE expiration IS NOT NULL;
CREATE INDEX events_by_identifier ON events (identifier, stage, kind) WHERE identifier IS NOT NULL;
CREATE INDEX events_by_home ON events (home) WHERE home IS NOT NULL;
CREATE INDEX leftovers ON events (stage, since) WHERE since IS NOT NULL;
CREATE INDEX hidden_git_events ON events (identifier, hidden)
    WHERE identifier IS NOT NULL AND hidden IS NOT NULL;
CREATE INDEX unsettled_events ON events (identifier) WHERE unsettled;
CREATE INDEX git_events_by_expiration ON events (identifier, expiration)
    WHERE identifier IS NOT NULL AND expiration IS NOT NULL;

-- The one place for an event's text. It lies apart, so that hiding an event rewrites none of it.
CREATE TABLE bodies (seq INTEGER PRIMARY KEY, json BLOB NOT NULL);

-- A held event's time in purgatory. Two columns are JSON lists: `also_named`, a pull request's
-- further identifiers, and `found`, those of a state's objects that are here.
CREATE TABLE stays (
    seq INTEGER PRIMARY KEY,
    origin TEXT NOT NULL,
    arrived REAL NOT NULL,
    expires REAL NOT NULL,
    dormant INTEGER NOT NULL,
    weight INTEGER NOT NULL,
    also_named TEXT,
    found TEXT NOT NULL
);
CREATE INDEX stays_by_arrival ON stays (arrived) WHERE NOT dormant;
CREATE INDEX stays_naming_others ON stays (also_named) WHERE also_named IS NOT NULL;

CREATE VIEW stored AS SELECT *, (SELECT json FROM bodies WHERE seq = events.seq) AS json
    FROM events;
CREATE VIEW served AS SELECT * FROM stored WHERE stage = 'served' AND hidden IS NULL;
CREATE VIEW held AS SELECT * FROM stored JOIN stays USING (seq) WHERE stage = 'held';

-- Events that may have to leave the view, or return to it, and have yet to be judged.
-- Judging thousands takes a while, so queries no longer find those that `is_leaving` marks.
CREATE TABLE unjudged (
    turn INTEGER PRIMARY KEY,
    seq INTEGER NOT NULL UNIQUE,
    is_leaving INTEGER NOT NULL,
    is_over INTEGER NOT NULL,
    purge TEXT
);

-- The first value of each one-letter tag of an event that is or was served, or was hidden.
CREATE TABLE tags (
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (name, value, created_at, seq)
) WITHOUT ROWID;

-- What authors have deleted. The target is an id, a coordinate, or * for everything.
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
CREATE INDEX unmatched_by_time ON unmatched (at);

-- The next three tables hold the changes `Host`, `InView` and `Stance`.
CREATE TABLE repositories (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    hosting TEXT NOT NULL,
    was_served INTEGER NOT NULL,
    since REAL NOT NULL,
    sources TEXT,
    original TEXT,
    inherited BLOB,
    PRIMARY KEY (identifier, owner)
) WITHOUT ROWID;
CREATE INDEX repositories_by_owner ON repositories (owner);

CREATE TABLE in_view (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    PRIMARY KEY (identifier, owner)
) WITHOUT ROWID;

CREATE TABLE stances (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    declines INTEGER NOT NULL,
    private_until INTEGER NOT NULL,
    private_with TEXT,
    followed TEXT,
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

-- States that were once a repository's current one. `stand_in` has the refs of one whose event
-- is gone.
CREATE TABLE history (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    id BLOB NOT NULL,
    author TEXT NOT NULL,
    at REAL NOT NULL,
    stand_in BLOB,
    PRIMARY KEY (identifier, owner, id)
);
CREATE INDEX history_by_state ON history (id);

-- Why events expired in purgatory or were refused.
CREATE TABLE departed (
    id TEXT PRIMARY KEY,
    expired INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    author TEXT NOT NULL,
    identifier TEXT,
    origin TEXT NOT NULL,
    reason TEXT NOT NULL,
    at REAL NOT NULL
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
CREATE INDEX feed_by_git_event ON feed (id) WHERE kind IN (1618, 1619, 30617, 30618);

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

-- Destroyed events, which are refused until that target is unbanned.
CREATE TABLE purged (id BLOB PRIMARY KEY, target TEXT NOT NULL) WITHOUT ROWID;

-- Objects that were taken away with an event, and are shut unless something else reaches them.
-- `why` is `deleted`, `banned`, or the target of a purge.
CREATE TABLE taken_objects (
    identifier TEXT NOT NULL,
    oid TEXT NOT NULL,
    why TEXT NOT NULL,
    PRIMARY KEY (identifier, oid, why)
) WITHOUT ROWID;

-- The served discussion of each `home`.
CREATE TABLE usage (
    repo TEXT PRIMARY KEY,
    events INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TRIGGER charge AFTER INSERT ON events
WHEN new.home IS NOT NULL AND new.stage = 'served' AND new.hidden IS NULL BEGIN
    INSERT INTO usage VALUES (new.home, 1, new.bytes)
        ON CONFLICT DO UPDATE SET events = events + 1, bytes = bytes + new.bytes;
END;
CREATE TRIGGER refund AFTER DELETE ON events
WHEN old.home IS NOT NULL AND old.stage = 'served' AND old.hidden IS NULL BEGIN
    UPDATE usage SET events = events - 1, bytes = bytes - old.bytes WHERE repo = old.home;
END;
CREATE TRIGGER charge_after_change AFTER UPDATE OF stage, hidden, home, bytes ON events
WHEN new.home IS NOT NULL AND new.stage = 'served' AND new.hidden IS NULL BEGIN
    INSERT INTO usage VALUES (new.home, 1, new.bytes)
        ON CONFLICT DO UPDATE SET events = events + 1, bytes = bytes + new.bytes;
END;
CREATE TRIGGER refund_after_change AFTER UPDATE OF stage, hidden, home, bytes ON events
WHEN old.home IS NOT NULL AND old.stage = 'served' AND old.hidden IS NULL BEGIN
    UPDATE usage SET events = events - 1, bytes = bytes - old.bytes WHERE repo = old.home;
END;

-- The bytes of each repository's packs, and how many its maintainers have added since `at`.
CREATE TABLE sizes (
    owner TEXT NOT NULL,
    identifier TEXT NOT NULL,
    own INTEGER NOT NULL,
    guests INTEGER NOT NULL,
    taken INTEGER NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (owner, identifier)
) WITHOUT ROWID;

-- Every key that has been a member of this private server.
CREATE TABLE members (pubkey TEXT PRIMARY KEY) WITHOUT ROWID;

-- Settings that stay in force until they are given again, since their absence would destroy data.
CREATE TABLE remembered (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;

-- One row: the running time so far, the domain last served under, and what tells this
-- database and its backups from any other.
CREATE TABLE server (uptime REAL NOT NULL, domain TEXT, identity TEXT NOT NULL);
INSERT INTO server VALUES (0, NULL, hex(randomblob(16)));
"""
