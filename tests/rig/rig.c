#include "rig/rig.h"

#include "models/registry.h"
#include "runtime/memory.h"
#include "server/negotiate.h"

#include <limits.h>
#include <sqlite3.h>
#include <unistd.h>
#include <xxhash.h>

constexpr int BUDGET = 16 << 20;

typedef struct {
    char text[PATH_MAX];
} path;

static char *directory;
static qd_arena lasting;
static rig_bytes first_state;
static qd_memory memory;
static Quantd__V1__Limits limits = QUANTD__V1__LIMITS__INIT;

static void split_in_turn(qd_executor *, size_t parts, void (*work)(void *, size_t), void *argument) {
    for (size_t part = 0; part < parts; part++)
        work(argument, part);
}

static qd_executor executor = {split_in_turn, 1};
static qd_regions regions = {.lock = PTHREAD_MUTEX_INITIALIZER};
static qd_service service = {
    .regions = &regions, .memory = &memory, .executor = &executor, .limits = &limits};

static path inside(const char *name) {
    path result;
    snprintf(result.text, sizeof result.text, "%s/%s", directory, name);
    return result;
}

static void open_registry() {
    qd_error error;
    REQUIRE(qd_registry_open((qd_store_settings){.directory = directory}, BUDGET, &service.registry,
                             &error) == QD_OK,
            "%s", error.message);
}

static void stop() {
    qd_registry_close(service.registry);
    qd_memory_close(&memory);
    unlink(inside("quantd.db").text);
    unlink(inside("copy.db").text);
    rmdir(directory);
    qd_arena_close(&lasting);
}

static void start_once() {
    if (directory)
        return;
    directory = qd_sprintf(&lasting, "%s/quantd-rig-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    REQUIRE(directory && mkdtemp(directory), "%m");
    service.spool_directory = directory;
    limits.max_message_bytes = limits.max_file_bytes = BUDGET;
    limits.max_connections = limits.max_jobs = limits.idle_timeout_seconds = limits.min_bytes_per_second =
        3600;
    qd_memory_init(&memory, BUDGET);
    rig_watch_disk();
    open_registry();
    for (const rig_sample *step = rig_history; step->operation; step++) {
        const rig_request request = rig_request_of(step, &lasting);
        const rig_reply reply = rig_call(&request);
        REQUIRE(reply.error.code == QD_OK, "%s: %s", step->operation, reply.error.message);
        free((void *)reply.body.data);
    }
    qd_registry_close(service.registry);
    first_state = rig_read_file(inside("quantd.db").text, &lasting);
    open_registry();
    atexit(stop);
}

void rig_reset() {
    start_once();
    qd_registry_close(service.registry);
    rig_write_file(inside("quantd.db").text, first_state);
    open_registry();
    rig_store_is_written = false;
}

const qd_service *rig_service() {
    start_once();
    return &service;
}

static uint64_t digest_table(sqlite3 *database, const unsigned char *table, uint64_t digest) {
    char sql[256];
    sqlite3_stmt *row;
    snprintf(sql, sizeof sql, "SELECT * FROM %s", table);
    REQUIRE(sqlite3_prepare_v2(database, sql, -1, &row, nullptr) == SQLITE_OK, "%s",
            sqlite3_errmsg(database));
    while (sqlite3_step(row) == SQLITE_ROW)
        for (int column = 0; column < sqlite3_column_count(row); column++) {
            const void *bytes = sqlite3_column_blob(row, column);
            if (strcmp(sqlite3_column_name(row, column), "time") != 0)
                digest = XXH3_64bits_withSeed(bytes, (size_t)sqlite3_column_bytes(row, column), digest);
        }
    REQUIRE(sqlite3_finalize(row) == SQLITE_OK, "%s", sqlite3_errmsg(database));
    return digest;
}

uint64_t rig_stored_state() {
    start_once();
    qd_arena arena = {};
    rig_write_file(inside("copy.db").text, rig_read_file(inside("quantd.db").text, &arena));
    rig_write_file(inside("copy.db-wal").text, rig_read_file(inside("quantd.db-wal").text, &arena));
    qd_arena_close(&arena);
    sqlite3 *database;
    sqlite3_stmt *tables;
    REQUIRE(sqlite3_open(inside("copy.db").text, &database) == SQLITE_OK &&
                sqlite3_prepare_v2(database, "SELECT name FROM sqlite_master WHERE type = 'table'", -1,
                                   &tables, nullptr) == SQLITE_OK,
            "%s", sqlite3_errmsg(database));
    uint64_t digest = 0;
    while (sqlite3_step(tables) == SQLITE_ROW)
        digest = digest_table(database, sqlite3_column_text(tables, 0), digest);
    sqlite3_finalize(tables);
    sqlite3_close(database);
    return digest;
}

/* Of just that size, so that a sanitizer sees any use beyond it. The fault sweeps never fail it. */
static char *room_for(size_t size) {
    char *room = reallocarray(nullptr, size, 1);
    REQUIRE(room, "%zu bytes", size);
    return room;
}

static char *copy_of(const char *bytes, size_t size) {
    return memcpy(room_for(size), bytes, size);
}

static qd_code open_call(qd_call *call, const rig_request *request, char *query) {
    qd_envelope envelope = {.is_rpc = request->is_rpc,
                            .body_size = request->part ? -1 : (int64_t)request->body.size};
    QD_TRY(qd_negotiate(request->operation, qd_media_types[request->media].name,
                        request->is_gzipped ? "gzip" : nullptr, qd_media_types[request->reply_media].name,
                        &envelope, &call->context.error));
    QD_TRY(qd_call_init(call, &service, request->operation, &envelope));
    if (request->spools && envelope.reply->file)
        call->spool.allowance = 0;
    for (const char *field, *value; rig_next_setting(&query, &field, &value);)
        QD_TRY(qd_call_set(call, field, value));
    return QD_OK;
}

/* `*last` gets the last part of the body, which has to outlive the call. */
static qd_code run_call(qd_call *call, const rig_request *request, char **last, rig_bytes *reply) {
    rig_bytes rest = request->body;
    while (qd_call_streams(call) && request->part && rest.size > request->part) {
        char *part = copy_of(rest.data, request->part);
        const qd_code code = qd_call_feed(call, part, request->part);
        free(part);
        QD_TRY(code);
        rest = (rig_bytes){rest.data + request->part, rest.size - request->part};
    }
    *last = copy_of(rest.data, rest.size);
    QD_TRY(qd_call_read(call, *last, rest.size));
    QD_TRY(qd_call_run(call));
    char *bytes = room_for(call->body.size);
    *reply = (rig_bytes){bytes, call->body.size};
    return qd_body_read(&call->body, bytes, &reply->size, &call->context.error);
}

rig_reply rig_call(const rig_request *request) {
    start_once();
    qd_call call = {};
    rig_reply reply = {};
    char *query = copy_of(request->query, strlen(request->query) + 1), *last = nullptr;
    qd_code code = open_call(&call, request, query);
    if (code == QD_OK)
        code = run_call(&call, request, &last, &reply.body);
    if (code != QD_OK) {
        reply.error = call.context.error;
        REQUIRE(reply.error.code == code && *reply.error.message, "%s, but the error says %s: %s",
                qd_code_name(code), qd_code_name(reply.error.code), reply.error.message);
        REQUIRE(!reply.error.details || *reply.error.details, "%s", reply.error.message);
        reply.error.details = nullptr;
    }
    qd_call_close(&call);
    free(query);
    free(last);
    REQUIRE(qd_memory_in_use(&memory) == 0, "%zu bytes are still held", qd_memory_in_use(&memory));
    return reply;
}
