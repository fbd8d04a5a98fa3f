/* The schema, as the steps that lead to it. A database counts the steps that it has had, so a
 * step that was released never changes: add another, and a fixture in tests/fixtures. */
#pragma once

static const char *const qd_migrations[] = {
    /* A name's row outlives a delete, so that its numbers are never used again. */
    "CREATE TABLE models ("
    "  name TEXT PRIMARY KEY,"
    "  last_version INTEGER NOT NULL,"
    "  deleted INTEGER NOT NULL"
    ") WITHOUT ROWID;"
    /* The document comes last, so that a listing does not walk its pages. */
    "CREATE TABLE versions ("
    "  name TEXT NOT NULL,"
    "  version INTEGER NOT NULL,"
    "  time INTEGER NOT NULL,"
    "  author TEXT NOT NULL,"
    "  document BLOB NOT NULL,"
    "  UNIQUE (name, version)"
    ");"
    "CREATE TABLE labels ("
    "  name TEXT NOT NULL,"
    "  label TEXT NOT NULL,"
    "  version INTEGER NOT NULL,"
    "  PRIMARY KEY (name, label)"
    ") WITHOUT ROWID;"
    "CREATE INDEX labels_of_version ON labels (name, version, label);",

    "CREATE TABLE calibrations ("
    "  name TEXT PRIMARY KEY,"
    "  tensors INTEGER NOT NULL,"
    "  batches INTEGER NOT NULL,"
    "  batch_ids INTEGER NOT NULL,"
    "  time INTEGER NOT NULL"
    ") WITHOUT ROWID;"
    "CREATE TABLE summaries ("
    "  calibration TEXT NOT NULL,"
    "  tensor TEXT NOT NULL,"
    "  summary BLOB NOT NULL,"
    "  UNIQUE (calibration, tensor)"
    ");"
    "CREATE TABLE batch_ids ("
    "  calibration TEXT NOT NULL,"
    "  id TEXT NOT NULL,"
    "  digest BLOB NOT NULL,"
    "  PRIMARY KEY (calibration, id)"
    ") WITHOUT ROWID;",
};
