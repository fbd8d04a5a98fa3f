/* The memory that requests share: one budget, and blocks that are kept for the next request, because a fresh
 * block costs more in page faults than the kernels that fill it. Any thread may use it. */
#pragma once

#include "base/arena.h"

#include <uv.h>

constexpr int QD_SIZE_CLASSES = 8 * 64;

typedef struct qd_memory {
    qd_heap heap;
    uv_mutex_t lock;
    size_t budget, in_use, kept; /* in_use + kept <= budget */
    struct qd_size_class {
        struct qd_kept_block *blocks;
        size_t count, unneeded; /* `unneeded` of them have lain there since the last trim */
    } classes[QD_SIZE_CLASSES];
} qd_memory;

void qd_memory_init(qd_memory *memory, size_t budget);
void qd_memory_close(qd_memory *memory);

/* Opens a request's account and its first arena. What an idle daemon could not serve is then too large. */
qd_arena qd_memory_arena(qd_memory *memory, qd_account *account);

size_t qd_memory_in_use(qd_memory *memory);

/* Gives the system the blocks that nobody has needed since the last call. */
void qd_memory_trim(qd_memory *memory);
