/* The parts of the store on PostgreSQL: postgres.c has transactions and the pool, postgres_link.c one
 * connection, and postgres_watch.c the thread that hears of deletes and tells whether the server is there. */
#pragma once

#include "store/driver.h"

#include <libpq-fe.h>
#include <pthread.h>

#define QD_DELETES_CHANNEL "quantd_deleted"

constexpr int QD_GLANCE_MILLISECONDS = 50; /* how often a thread that waits looks for a reason to stop */

typedef struct qd_postgres qd_postgres;

/* A statement on one connection, and the rows of its last run. */
typedef struct qd_prepared {
    qd_row row;
    struct qd_prepared *next;
    const char *sql;
    char name[16];
    bool is_prepared;
    PGresult *result;
    int at;
} qd_prepared;

/* A connection, which one thread holds at a time. Any failure closes it, and so rolls back. */
typedef struct qd_link {
    qd_transaction base;
    PGconn *connection; /* or null */
    int patience;       /* milliseconds of silence after which it gives up */
    bool was_lost;      /* the last failure was the connection's, not the statement's */
    bool has_begun, writes, is_swollen;
    int unanswered; /* flights whose answers are still to be read */
    size_t queued;  /* bytes of arguments since the last answer */
    qd_prepared *statements;
    struct qd_link *next_idle;
} qd_link;

struct qd_postgres {
    qd_store base;
    const char *url;
    void (*report)(const qd_error *failure);
    pthread_mutex_t lock;
    pthread_cond_t link_is_idle;
    qd_link *idle;
    qd_link listener; /* the watcher's own */
    pthread_t watcher;
    bool is_watching;
    atomic_bool is_stopping;
    atomic_bool is_silent; /* the server neither answers nor refuses, so nobody is to wait for it */
    int link_count;
    qd_link links[];
};

void qd_postgres_close_idle(qd_postgres *store);

/* Listens before it returns. */
qd_code qd_watcher_start(qd_postgres *store, qd_error *error);
void qd_watcher_stop(qd_postgres *store);
bool qd_watcher_is_caller(const qd_postgres *store);

/* An error if the calling thread should not wait for the server any longer. */
qd_code qd_postgres_may_wait(const qd_postgres *store, qd_error *error);

/* Errors go to `link->base.error`. */
qd_code qd_link_open(qd_link *link);
void qd_link_close(qd_link *link);
void qd_link_free(qd_link *link);

/* These queue a statement: one that is prepared on first use, or one without arguments. */
qd_code qd_link_send(qd_link *link, const qd_statement *statement, qd_prepared **prepared);
qd_code qd_link_send_once(qd_link *link, const char *sql);

/* Sends what is queued, as one flight, and waits for all answers. `*last`, if wanted, is the caller's. */
qd_code qd_link_wait(qd_link *link, PGresult **last);

/* Sends what is queued, and leaves its answer to the next wait. */
void qd_link_post(qd_link *link);
