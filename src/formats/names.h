/* A hash table from names to indexes, of fixed capacity. It points to the names and does not copy them.
 * Once filled, any number of threads may read it. */
#pragma once

#include "base/arena.h"

#include <stdint.h>

typedef struct {
    struct qd_name_slot *slots;
    size_t mask;
    uint64_t seed;
} qd_names;

#define QD_NO_INDEX SIZE_MAX

qd_code qd_names_init(qd_names *names, size_t capacity, qd_arena *arena, qd_error *error);

/* Adds a name and gives QD_NO_INDEX, or gives the index that the name has already. */
size_t qd_names_add(qd_names *names, const char *name, size_t length, size_t index);

size_t qd_names_find(const qd_names *names, const char *name, size_t length);
