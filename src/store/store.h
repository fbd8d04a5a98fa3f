/* Durable state: each model's versions and labels. Documents are opaque bytes here.
 * Any thread may call. Each call is one transaction, a write is on disk when it returns, and a read never
 * waits for a write. Results live in the caller's arena. */
#pragma once

#include "base/arena.h"

#include <stdint.h>

typedef struct qd_store qd_store;

/* Whoever keeps versions in memory. The functions may be null, and any thread may call them. */
typedef struct {
    /* A model was deleted: through this store, before that call returns, or by another daemon. */
    void (*deleted)(void *argument, const char *name);
    /* Anything may have happened while the database was away. */
    qd_code (*check_all)(void *argument, qd_store *store, qd_error *error);
    void *argument;
} qd_store_observer;

typedef struct {
    const char *directory; /* created if need be. It holds the SQLite file, and is then locked. */
    const char *url;       /* of PostgreSQL, to use that instead; it must outlive the store */
    int connections;       /* the most to PostgreSQL, beside one that listens */
    /* Or null. Told why when PostgreSQL goes away, and given null when it is back. */
    void (*report)(const qd_error *failure);
    qd_store_observer observer;
} qd_store_settings;

/* Brings the schema up to date. */
qd_code qd_store_open(const qd_store_settings *settings, qd_store **store, qd_error *error);
void qd_store_close(qd_store *store);

/* The error does not quote the URL. One that passes never has its password in a later error. */
qd_code qd_store_check_url(const char *url, qd_error *error);

typedef enum {
    QD_STORE_PRESENT, /* the observer hears of every delete within a second */
    QD_STORE_AWAY,
    QD_STORE_CATCHING_UP /* it is back, and the observer is still checking */
} qd_store_state;

qd_store_state qd_store_state_of(const qd_store *store);

/* From now on, this thread stops waiting for PostgreSQL once `*flag` is set. null ends that. */
void qd_store_heed(const atomic_bool *flag);

typedef struct {
    const void *data;
    size_t size;
} qd_bytes;

/* Which version of a model. */
typedef struct {
    const char *name;
    enum {
        QD_LATEST,
        QD_NUMBERED,
        QD_LABELLED
    } kind;
    int64_t number;
    const char *label;
} qd_reference;

qd_code qd_store_find(qd_store *store, const qd_reference *reference, int64_t *version, qd_error *error);
qd_code qd_store_read(qd_store *store, const char *name, int64_t version, qd_arena *arena, qd_bytes *document,
                      qd_error *error);

/* Writes take an `if_version`: the latest version that they expect, 0 for no model, or null for any.
 * This gives QD_ABORTED unless `latest` meets it. */
qd_code qd_check_if_version(const char *name, const int64_t *if_version, int64_t latest, qd_error *error);

/* Adds a version, numbered above every one that the name has ever had. */
qd_code qd_store_append(qd_store *store, const char *name, const int64_t *if_version, qd_bytes document,
                        const char *author, int64_t *version, qd_error *error);
qd_code qd_store_delete(qd_store *store, const char *name, const int64_t *if_version, qd_error *error);

qd_code qd_store_set_label(qd_store *store, const char *name, const char *label, int64_t version,
                           qd_error *error);
qd_code qd_store_delete_label(qd_store *store, const char *name, const char *label, qd_error *error);

typedef struct {
    char *name, *author;
    int64_t version;
    int64_t time; /* milliseconds since 1970 */
    char **labels;
    size_t label_count;
} qd_version;

typedef struct {
    size_t size; /* the most to list; set by the caller */
    qd_version *versions;
    struct qd_calibration *calibrations; /* instead, in a list of those */
    size_t count;
    bool more;
} qd_listing;

/* The latest version of each model whose name sorts after `after`, by name. */
qd_code qd_store_list_models(qd_store *store, const char *after, qd_arena *arena, qd_listing *page,
                             qd_error *error);

/* A model's versions below `before`, newest first. */
qd_code qd_store_list_versions(qd_store *store, const char *name, int64_t before, qd_arena *arena,
                               qd_listing *page, qd_error *error);
