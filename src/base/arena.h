/* An arena owns everything allocated from it until it is closed, so an error path is a plain return.
 * One thread uses it at a time. */
#pragma once

#include "base/fail.h"

#include <stdatomic.h>
#include <stddef.h>

/* Where an arena gets its blocks. `acquire` may round `*size` up, and gives null when there is no room. */
typedef struct qd_heap {
    void *(*acquire)(struct qd_heap *heap, size_t *size);
    void (*release)(struct qd_heap *heap, void *block, size_t size);
} qd_heap;

/* What the arenas of one request share, on whichever threads they are. */
typedef struct {
    size_t limit; /* on `held` */
    atomic_size_t held;
    atomic_bool is_cancelled; /* set to stop the work, which then finds no more room */
} qd_account;

typedef struct {
    qd_heap *heap;       /* null: malloc */
    qd_account *account; /* or null */
    size_t limit;        /* on `held`; 0: none */
    size_t held;         /* bytes taken from the heap */
    size_t past_limit;   /* the limit that an allocation would have passed, or 0 */
    char *next, *end;
    struct qd_block *blocks;
    struct qd_cleanup *cleanups;
} qd_arena;

/* An empty arena on the same budget, for what is needed only for a while. */
static inline qd_arena qd_scratch_of(const qd_arena *arena) {
    return (qd_arena){.heap = arena->heap, .account = arena->account, .limit = arena->limit};
}

/* Makes `scratch` such an arena, which closes with `arena` at the latest. False if there is no room. */
bool qd_scratch_within(qd_arena *arena, qd_arena *scratch);

/* Runs the clean-ups, last first, and frees everything. The arena can be used again. */
void qd_arena_close(qd_arena *arena);

/* All of these give null when there is no room: return qd_no_room() then. */
[[gnu::malloc]] void *qd_alloc(qd_arena *arena, size_t size); /* not cleared */
[[gnu::malloc]] void *qd_calloc(qd_arena *arena, size_t count, size_t size);
char *qd_strndup(qd_arena *arena, const char *text, size_t length); /* copies `length` bytes, adds a NUL */
char *qd_strdup(qd_arena *arena, const char *text);
[[gnu::format(printf, 2, 3)]] char *qd_sprintf(qd_arena *arena, const char *format, ...);

#define QD_NEW(arena, type, count) ((type *)qd_calloc(arena, count, sizeof(type)))

/* Hands an allocation back early, if it is large or the latest. `memory` may be null. */
void qd_free(qd_arena *arena, void *memory, size_t size);

/* Calls `cleanup(object)` when the arena closes. With no room to note that, calls it now and gives false. */
bool qd_arena_defer(qd_arena *arena, void (*cleanup)(void *object), void *object);

/* The error for a failed allocation: too large if it passed a limit, else no room for now. */
void qd_arena_explain(const qd_arena *arena, qd_error *error);

static inline qd_code qd_no_room(const qd_arena *arena, qd_error *error) {
    qd_arena_explain(arena, error);
    return arena->past_limit ? QD_TOO_LARGE : QD_RESOURCE_EXHAUSTED;
}

/* For a long loop that allocates nothing: an error once the work is cancelled. */
static inline qd_code qd_arena_proceed(const qd_arena *arena, qd_error *error) {
    if (arena->account && arena->account->is_cancelled)
        return qd_fail(error, QD_CANCELED, "the request was cancelled");
    return QD_OK;
}
