/* Where a reply's bytes wait until they are sent: in the request's arena, and past an allowance in an
 * unlinked file. A body is a list of such pieces, so nothing is copied to put a reply together. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

typedef struct {
    void *data; /* null: the piece lies in the file, at `offset` */
    size_t size;
    size_t offset;
} qd_piece;

/* Start with `arena`, `directory` and `allowance` set. The file is closed with the arena. */
typedef struct {
    qd_arena *arena;
    const char *directory;
    size_t allowance; /* bytes that may still be held in memory */
    size_t file_size; /* 0: there is no file yet */
    int file;
} qd_spool;

qd_code qd_spool_reserve(qd_spool *spool, size_t size, qd_piece *piece, qd_error *error);

/* Fills part of a piece, wherever it lies. */
qd_code qd_spool_write(const qd_spool *spool, qd_piece piece, size_t at, const void *bytes, size_t size,
                       qd_error *error);

/* Start with `spool` and `pieces.arena` set. A failed addition shows in qd_buffer_finish(&body->pieces). */
typedef struct {
    const qd_spool *spool;
    qd_buffer pieces; /* of qd_piece */
    size_t size;
    size_t next_piece, next_offset; /* where qd_body_read goes on */
} qd_body;

void qd_body_add(qd_body *body, qd_piece piece);

static inline const qd_piece *qd_body_pieces(const qd_body *body, size_t *count) {
    *count = body->pieces.size / sizeof(qd_piece);
    return (const qd_piece *)body->pieces.data;
}

/* Copies the next bytes, as many as there are up to `*size`, and says how many that was. */
qd_code qd_body_read(qd_body *body, void *bytes, size_t *size, qd_error *error);
