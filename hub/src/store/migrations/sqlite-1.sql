-- One row. Every write locks it, so revisions commit in order.
CREATE TABLE counter (
    revision  INTEGER NOT NULL,
    compacted INTEGER NOT NULL
) STRICT;
-- To a Kubernetes client the resource version 0 means "any", so an empty hub is at 1.
INSERT INTO counter VALUES (1, 1);

-- One row for each write. Read in order, the rows give the state and the change feed alike.
CREATE TABLE versions (
    revision INTEGER PRIMARY KEY,
    intent   INTEGER NOT NULL,
    body     BLOB NOT NULL
) STRICT;

-- One row for each write to metadata or spec. The three digests refer to contents.
CREATE TABLE intents (
    revision       INTEGER PRIMARY KEY,
    spec           TEXT NOT NULL,
    last_applied   TEXT,
    managed_fields TEXT,
    body           BLOB NOT NULL
) STRICT;
CREATE INDEX intents_by_spec ON intents (spec);
CREATE INDEX intents_by_last_applied ON intents (last_applied) WHERE last_applied IS NOT NULL;
CREATE INDEX intents_by_managed_fields ON intents (managed_fields) WHERE managed_fields IS NOT NULL;

-- One row for each write to a status.
CREATE TABLE statuses (
    revision INTEGER PRIMARY KEY,
    body     BLOB NOT NULL
) STRICT;

CREATE TABLE contents (
    digest TEXT PRIMARY KEY,
    body   BLOB NOT NULL
) STRICT;
