/* JSON's syntax, for the message reader. jansson is slow and takes many times its input in memory, so it sees
 * one object at a time, as an outline: a copy in which each list, number and long string has given way to
 * its index among the pieces, which stay in the input. */
#pragma once

#include "formats/fields.h"
#include "formats/json.h"

typedef struct {
    const char *at, *end;
} qd_json_span;

typedef struct {
    qd_json_span text;
    size_t outline_end; /* where the outline goes on after it */
} qd_json_piece;

typedef struct {
    json_t *object; /* each integer in it is an index into `pieces` */
    const qd_json_piece *pieces;
} qd_json_outline;

static inline const char *qd_json_skip_space(const char *at, const char *end) {
    while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
        at++;
    return at;
}

/* Each of these starts at `input->at`, which is before the end, and moves it past what it took. */
qd_code qd_json_take_object(const qd_reader *reader, qd_json_span *input, qd_arena *scratch,
                            qd_json_outline *outline);
qd_code qd_json_take_piece(const qd_reader *reader, qd_json_span *input,
                           qd_json_span *piece); /* a string, list or word */

/* What a quoted piece says. It lies in the input or in `scratch`. */
qd_code qd_json_unquote(const qd_reader *reader, qd_json_span piece, qd_arena *scratch, qd_json_span *text);

/* The error for what stands at `input.at` in place of `expected`. It knows the usual slips. */
qd_code qd_json_unexpected(const qd_reader *reader, qd_json_span input, const char *expected);
