-- Format 2. docs/storage.md describes these tables. Times are microseconds since 1970, UTC.

CREATE TABLE changes (seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, kind TEXT NOT NULL, stamp INTEGER NOT NULL DEFAULT 0);
CREATE TABLE state (schema TEXT NOT NULL, next_event INTEGER NOT NULL, last_reply INTEGER NOT NULL);
INSERT INTO state VALUES ('{}', 0, 0);

CREATE TABLE users (idx INTEGER PRIMARY KEY, id TEXT NOT NULL);
CREATE TABLE items (idx INTEGER PRIMARY KEY, id TEXT NOT NULL);
CREATE TABLE groups (idx INTEGER PRIMARY KEY, id TEXT NOT NULL);
CREATE TABLE types (idx INTEGER PRIMARY KEY, id TEXT NOT NULL);
CREATE TABLE contexts (idx INTEGER PRIMARY KEY, fields TEXT NOT NULL);

CREATE TABLE events (
    idx INTEGER PRIMARY KEY,
    time INTEGER,
    user_idx INTEGER,
    item_idx INTEGER,
    group_idx INTEGER,
    context_idx INTEGER,
    type_idx INTEGER,
    value REAL,
    id TEXT
);
CREATE UNIQUE INDEX events_by_id ON events (id) WHERE id IS NOT NULL;
CREATE TABLE event_blocks (idx INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE deleted_events (seq INTEGER NOT NULL, idx INTEGER NOT NULL, PRIMARY KEY (seq, idx)) WITHOUT ROWID;

CREATE TABLE attribute_edits (
    idx INTEGER PRIMARY KEY,
    side TEXT NOT NULL,
    entity_idx INTEGER NOT NULL,
    edit TEXT NOT NULL,
    time INTEGER,
    arrived INTEGER NOT NULL,
    fields TEXT NOT NULL
);

CREATE TABLE merged_guests (guest TEXT NOT NULL, "user" TEXT NOT NULL, PRIMARY KEY ("user", guest));

CREATE TABLE untimed_files (
    digest TEXT NOT NULL,
    name TEXT NOT NULL,
    rows INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    origin TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (digest, name)
);
CREATE TABLE untimed_parts (first_event INTEGER PRIMARY KEY, end_event INTEGER NOT NULL, origin TEXT NOT NULL);

CREATE TABLE model_names (name TEXT PRIMARY KEY, last_version INTEGER NOT NULL, serving INTEGER);
CREATE TABLE models (
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    created INTEGER NOT NULL,
    card TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (name, version)
);
CREATE TABLE model_chunks (
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    part INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (name, version, part)
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    model TEXT NOT NULL,
    state TEXT NOT NULL,
    error TEXT,
    version INTEGER,
    created INTEGER NOT NULL,
    finished INTEGER,
    request TEXT,
    attempt INTEGER NOT NULL,
    heartbeat INTEGER NOT NULL,
    stage TEXT NOT NULL,
    progress REAL NOT NULL
);

CREATE INDEX jobs_unfinished ON jobs (id) WHERE finished IS NULL;

CREATE TABLE documents (kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (kind, name));

CREATE TABLE replies (
    idx INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    time INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    writer INTEGER NOT NULL,
    "user" TEXT,
    "group" TEXT,
    placement TEXT NOT NULL,
    experiment TEXT,
    arm INTEGER NOT NULL,
    model TEXT NOT NULL,
    version INTEGER NOT NULL,
    context TEXT NOT NULL,
    history TEXT NOT NULL,
    cart TEXT NOT NULL,
    items TEXT NOT NULL
);
CREATE INDEX replies_by_expiry ON replies (expires);

CREATE VIEW event_log AS
SELECT e.idx, e.id, t.id AS type, u.id AS "user", i.id AS item, e.time, e.value, g.id AS "group", c.fields AS context
FROM events e
LEFT JOIN types t ON t.idx = e.type_idx
LEFT JOIN users u ON u.idx = e.user_idx
LEFT JOIN items i ON i.idx = e.item_idx
LEFT JOIN groups g ON g.idx = e.group_idx
LEFT JOIN contexts c ON c.idx = e.context_idx;
