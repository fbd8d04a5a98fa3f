/* Bearer tokens, from a file with lines of `read|write TOKEN [NAME]`. Only their digests are kept. */
#pragma once

#include "base/arena.h"

#include <nettle/sha2.h>

typedef struct {
    uint8_t digest[SHA256_DIGEST_SIZE];
    bool may_write;
    const char *name; /* or null */
} qd_token;

typedef struct {
    const qd_token *items;
    size_t count;
} qd_tokens;

/* An error gives the line, and never any of its text. A text with no token is an error. */
qd_code qd_tokens_parse(const char *text, size_t size, qd_arena *arena, qd_tokens *tokens, qd_error *error);
qd_code qd_tokens_load(const char *path, qd_arena *arena, qd_tokens *tokens, qd_error *error);

/* Writes a file that only its owner can read, with a new token of each kind, unless there is one already. */
qd_code qd_tokens_create(const char *path, qd_error *error);

/* null for an unknown token. The time it takes says nothing about the known ones. */
const qd_token *qd_tokens_find(const qd_tokens *tokens, const char *secret);
