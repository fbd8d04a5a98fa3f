/* The service, on a store of its own that holds the samples' state. The fuzzers and the fault
 * sweeps call operations through it. There is one in a process, and it starts on first use. */
#pragma once

#include "service/call.h"

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition, ...)                                                      \
    do {                                                                             \
        if (!(condition)) {                                                          \
            fprintf(stderr, "%s:%d: %s is false: ", __FILE__, __LINE__, #condition); \
            fprintf(stderr, __VA_ARGS__);                                            \
            fputc('\n', stderr);                                                     \
            abort();                                                                 \
        }                                                                            \
    } while (0)

typedef struct {
    const char *data;
    size_t size;
} rig_bytes;

static inline bool rig_same(rig_bytes left, rig_bytes right) {
    return left.size == right.size && (!left.size || memcmp(left.data, right.data, left.size) == 0);
}

typedef struct {
    const qd_operation *operation;
    const char *query; /* "a=1&b=2", with the route's segments, and nothing encoded */
    rig_bytes body;
    int media, reply_media; /* indexes in qd_media_types */
    size_t part; /* a tensor file is fed in parts of this size; 0: whole, and with its size known */
    bool is_rpc, is_gzipped;
    bool spools; /* the elements of a reply in a tensor file wait on disk */
} rig_request;

typedef struct {
    qd_error error; /* without `details` */
    rig_bytes body; /* the caller frees its data */
} rig_reply;

/* Aborts if the call does not give all its memory back, or gives an error without a message. */
rig_reply rig_call(const rig_request *request);

const qd_service *rig_service();

/* Puts the samples' state back, as a daemon that has just started would find it. */
void rig_reset();

/* A digest of the rows that a restart would find if the process died now, but for their times. */
uint64_t rig_stored_state();

/* If set, it is asked before each read, write, truncation and sync of the store's files. */
extern bool (*rig_disk_fails)();

/* Since the last reset. */
extern bool rig_store_is_written;

/* http.c */

/* Sends these bytes on a new connection, takes all that comes back, and hangs up. The caller frees the reply,
 * which a NUL follows. Aborts unless all memory comes back. */
rig_bytes rig_http(rig_bytes sent);

/* Each line of `headers` ends in CRLF. */
rig_bytes rig_as_http(const rig_request *request, const char *headers, qd_arena *arena);

/* disk.c */

/* Puts rig_disk_fails between SQLite and its files, and skips the syncs. */
void rig_watch_disk();

/* A whole file, in the arena. One that does not exist is empty. */
rig_bytes rig_read_file(const char *path, qd_arena *arena);
void rig_write_file(const char *path, rig_bytes bytes);

/* requests.c */

/* Splits a query in place: gives the next field and its value, or false at the end. */
bool rig_next_setting(char **query, const char **path, const char **value);

/* The message that a request's body holds. */
const ProtobufCMessageDescriptor *rig_body_type(const rig_request *request);

/* A request in JSON, and the same in each other format that can hold it. Gives their number. */
constexpr int RIG_MOST_FORMS = 12;
size_t rig_forms(const rig_request *json, qd_arena *arena, rig_request *forms);

/* samples.c */

typedef struct {
    const char *operation, *query;
    const char *body; /* JSON, with ' for " */
    qd_code code;     /* of its reply */
} rig_sample;

/* Both end with an empty one. `rig_history` makes the state that each of `rig_samples` starts from. */
extern const rig_sample rig_history[], rig_samples[];

rig_request rig_request_of(const rig_sample *sample, qd_arena *arena);
