-- One row. Every write locks it, so revisions commit in order.
CREATE TABLE roadstead_counter (
    format    bigint NOT NULL,
    revision  bigint NOT NULL,
    compacted bigint NOT NULL
);
-- To a Kubernetes client the resource version 0 means "any", so an empty hub is at 1.
INSERT INTO roadstead_counter VALUES (1, 1, 1);

-- One row. It names the encryption key, and holds it too unless the hubs have it in a file.
CREATE TABLE roadstead_key (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    id     text NOT NULL,
    key    text
);

-- One row for each write. Read in order, the rows give the state and the change feed alike.
CREATE TABLE roadstead_versions (
    revision bigint PRIMARY KEY,
    intent   bigint NOT NULL,
    body     bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- One row for each write to metadata or spec. The three digests refer to contents.
CREATE TABLE roadstead_intents (
    revision       bigint PRIMARY KEY,
    spec           text COLLATE "C" NOT NULL,
    last_applied   text COLLATE "C",
    managed_fields text COLLATE "C",
    body           bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX ON roadstead_intents (spec);
CREATE INDEX ON roadstead_intents (last_applied) WHERE last_applied IS NOT NULL;
CREATE INDEX ON roadstead_intents (managed_fields) WHERE managed_fields IS NOT NULL;

-- One row for each write to a status. A typical one stays out of the TOAST table.
CREATE TABLE roadstead_statuses (
    revision bigint PRIMARY KEY,
    body     bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, toast_tuple_target = 8160);

CREATE TABLE roadstead_contents (
    digest text COLLATE "C" PRIMARY KEY,
    body   bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- Bodies are encrypted, so trying to compress them is wasted work.
ALTER TABLE roadstead_versions ALTER body SET STORAGE EXTERNAL;
ALTER TABLE roadstead_intents ALTER body SET STORAGE EXTERNAL;
ALTER TABLE roadstead_statuses ALTER body SET STORAGE EXTERNAL;
ALTER TABLE roadstead_contents ALTER body SET STORAGE EXTERNAL;
