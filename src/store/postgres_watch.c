/* One connection listens for deletes, and asks the server for a sign of life several times a second. What it
 * missed while it was down is not sent again, so the observer then checks all that it holds. */
#include "store/postgres.h"

#include <poll.h>
#include <string.h>
#include <uv.h>

/* Together they leave time to connect again, and so to hear of a delete within a second. */
constexpr int PING_EVERY_MILLISECONDS = 150;
constexpr int PING_PATIENCE_MILLISECONDS = 500;
constexpr int RETRY_MILLISECONDS = 100;
constexpr int PATIENCE_MILLISECONDS = 3000;
constexpr int REFUSAL_MILLISECONDS = 1000; /* an attempt that takes longer to fail met silence */

static thread_local const qd_postgres *watched;

bool qd_watcher_is_caller(const qd_postgres *store) {
    return watched == store;
}

static qd_code ask(qd_link *link, const char *sql, qd_error *error) {
    link->base.error = error;
    QD_TRY(qd_link_send_once(link, sql));
    return qd_link_wait(link, nullptr);
}

static qd_code start_listening(qd_postgres *store, qd_error *error) {
    store->listener.base = (qd_transaction){&store->base, error};
    store->listener.patience = PATIENCE_MILLISECONDS;
    QD_TRY(qd_link_open(&store->listener));
    return ask(&store->listener, "LISTEN " QD_DELETES_CHANNEL, error);
}

static qd_code listen_until_stopped(qd_postgres *store, qd_error *error) {
    qd_link *link = &store->listener;
    link->patience = PING_PATIENCE_MILLISECONDS;
    while (!store->is_stopping) {
        QD_TRY(ask(link, "", error));
        for (PGnotify *news; (news = PQnotifies(link->connection)); PQfreemem(news))
            qd_store_note_delete(&store->base, news->extra);
        poll(&(struct pollfd){.fd = PQsocket(link->connection), .events = POLLIN}, 1,
             PING_EVERY_MILLISECONDS);
    }
    return QD_OK;
}

static qd_code come_back(qd_postgres *store, qd_error *error) {
    /* They have most likely died too, and if the server is full, this makes room for the listener. */
    qd_postgres_close_idle(store);
    const uint64_t began = uv_hrtime();
    const qd_code code = start_listening(store, error);
    store->is_silent = code != QD_OK && (uv_hrtime() - began) / 1000000 > REFUSAL_MILLISECONDS;
    QD_TRY(code);
    store->base.state = QD_STORE_CATCHING_UP;
    const qd_store_observer *observer = &store->base.observer;
    return observer->check_all ? observer->check_all(observer->argument, &store->base, error) : QD_OK;
}

static void *watch(void *argument) {
    qd_postgres *store = argument;
    watched = store;
    qd_error error;
    while (listen_until_stopped(store, &error) != QD_OK) {
        store->base.state = QD_STORE_AWAY;
        bool was_reported = false;
        while (!store->is_stopping && come_back(store, &error) != QD_OK) {
            store->base.state = QD_STORE_AWAY;
            qd_link_close(&store->listener);
            if (!was_reported && store->report)
                store->report(&error);
            was_reported = true;
            uv_sleep(RETRY_MILLISECONDS);
        }
        store->base.state = QD_STORE_PRESENT;
        if (was_reported && store->report && !store->is_stopping)
            store->report(nullptr);
    }
    return nullptr;
}

qd_code qd_watcher_start(qd_postgres *store, qd_error *error) {
    QD_TRY(start_listening(store, error));
    const int status = pthread_create(&store->watcher, nullptr, watch, store);
    if (status != 0)
        return qd_fail(error, QD_UNAVAILABLE, "cannot start the store's thread: %s", strerror(status));
    store->is_watching = true;
    return QD_OK;
}

void qd_watcher_stop(qd_postgres *store) {
    store->is_stopping = true;
    if (store->is_watching)
        pthread_join(store->watcher, nullptr);
    qd_link_free(&store->listener);
}
