/* Bytes that grow in an arena. Start with `qd_buffer buffer = {.arena = arena}`.
 * After a failed allocation it takes no more, so a writer checks once, with qd_buffer_finish. */
#pragma once

#include "base/arena.h"

#include <string.h>

typedef struct {
    qd_arena *arena;
    char *data;
    size_t size, capacity;
    bool failed;
} qd_buffer;

char *qd_buffer_grow(qd_buffer *buffer, size_t more);

/* Room for `more` bytes at the end, or null. The caller adds what it wrote to `size`. */
static inline char *qd_buffer_room(qd_buffer *buffer, size_t more) {
    return more < buffer->capacity - buffer->size ? buffer->data + buffer->size
                                                  : qd_buffer_grow(buffer, more);
}

static inline void qd_buffer_add(qd_buffer *buffer, const void *bytes, size_t size) {
    char *room = qd_buffer_room(buffer, size);
    if (room && size) {
        memcpy(room, bytes, size);
        buffer->size += size;
    }
}

static inline void qd_buffer_text(qd_buffer *buffer, const char *text) {
    qd_buffer_add(buffer, text, strlen(text));
}

[[gnu::format(printf, 2, 3)]] void qd_buffer_printf(qd_buffer *buffer, const char *format, ...);

/* Puts a NUL after the bytes, which `size` does not count, or reports that something did not fit. */
qd_code qd_buffer_finish(qd_buffer *buffer, qd_error *error);

/* Empties the buffer and hands its memory back. */
void qd_buffer_release(qd_buffer *buffer);
