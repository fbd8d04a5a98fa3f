#include "base/arena.h"

#include <stdarg.h>
#include <stdckdint.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, size) ((void)0)
#endif

constexpr int ALIGNMENT = 16;
constexpr int HEADER = 64; /* keeps a large allocation on the cache line that its block starts on */
constexpr int SMALLEST_BLOCK = 4096;
constexpr int LARGEST_BLOCK = 256 * 1024;
constexpr int OWN_BLOCK = 32 * 1024; /* an allocation of this size has a block to itself */

struct qd_block {
    struct qd_block *next, **link;
    size_t size;
};

struct qd_cleanup {
    struct qd_cleanup *next;
    void (*function)(void *object);
    void *object;
};

static bool is_within(qd_arena *arena, size_t size, size_t held, size_t limit) {
    if (size <= limit && held + size + HEADER <= limit)
        return true;
    arena->past_limit = limit;
    return false;
}

static struct qd_block *add_block(qd_arena *arena, size_t size) {
    qd_account *account = arena->account;
    if (account && (account->is_cancelled || !is_within(arena, size, account->held, account->limit)))
        return nullptr;
    if (!is_within(arena, size, arena->held, arena->limit ? arena->limit : SIZE_MAX / 2))
        return nullptr;
    size += HEADER;
    struct qd_block *block = arena->heap ? arena->heap->acquire(arena->heap, &size) : malloc(size);
    if (!block)
        return nullptr;
    *block = (struct qd_block){.next = arena->blocks, .link = &arena->blocks, .size = size};
    if (block->next)
        block->next->link = &block->next;
    arena->blocks = block;
    arena->held += size;
    if (account)
        account->held += size;
    ASAN_POISON_MEMORY_REGION((char *)block + HEADER, size - HEADER);
    return block;
}

static void release_block(qd_arena *arena, struct qd_block *block) {
    arena->held -= block->size;
    if (arena->account)
        arena->account->held -= block->size;
    ASAN_UNPOISON_MEMORY_REGION(block, block->size);
    if (arena->heap)
        arena->heap->release(arena->heap, block, block->size);
    else
        free(block);
}

void qd_arena_close(qd_arena *arena) {
    for (struct qd_cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->function(cleanup->object);
    for (struct qd_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        release_block(arena, block);
    }
    *arena = qd_scratch_of(arena);
}

/* Rounded past `size`, so that ASan has a gap to watch and an empty allocation has an address. */
static size_t step_of(size_t size) {
    return (size + ALIGNMENT) & ~(size_t)(ALIGNMENT - 1);
}

static char *take_small(qd_arena *arena, size_t size) {
    const size_t step = step_of(size);
    if (!arena->next || step > (size_t)(arena->end - arena->next)) {
        const size_t usual = QD_MIN(QD_MAX(arena->held, SMALLEST_BLOCK), LARGEST_BLOCK) - HEADER;
        struct qd_block *block = add_block(arena, QD_MAX(usual, step));
        if (!block)
            return nullptr;
        arena->next = (char *)block + HEADER;
        arena->end = (char *)block + block->size;
    }
    arena->next += step;
    return arena->next - step;
}

static char *take_large(qd_arena *arena, size_t size) {
    struct qd_block *block = add_block(arena, size);
    return block ? (char *)block + HEADER : nullptr;
}

void *qd_alloc(qd_arena *arena, size_t size) {
    char *memory = size < OWN_BLOCK ? take_small(arena, size) : take_large(arena, size);
    if (memory)
        ASAN_UNPOISON_MEMORY_REGION(memory, size);
    return memory;
}

void qd_free(qd_arena *arena, void *memory, size_t size) {
    if (!memory)
        return;
    if (size < OWN_BLOCK) {
        if ((char *)memory + step_of(size) == arena->next)
            arena->next = memory;
        return;
    }
    struct qd_block *block = (struct qd_block *)((char *)memory - HEADER);
    *block->link = block->next;
    if (block->next)
        block->next->link = block->link;
    release_block(arena, block);
}

void *qd_calloc(qd_arena *arena, size_t count, size_t size) {
    size_t total;
    if (ckd_mul(&total, count, size))
        total = SIZE_MAX;
    void *memory = qd_alloc(arena, total);
    return memory ? memset(memory, 0, total) : nullptr;
}

char *qd_strndup(qd_arena *arena, const char *text, size_t length) {
    char *copy = qd_alloc(arena, length + 1);
    if (!copy)
        return nullptr;
    if (length)
        memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

char *qd_strdup(qd_arena *arena, const char *text) {
    return qd_strndup(arena, text, strlen(text));
}

char *qd_sprintf(qd_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(nullptr, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = qd_alloc(arena, size);
    if (!text)
        return nullptr;
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

bool qd_arena_defer(qd_arena *arena, void (*cleanup)(void *object), void *object) {
    struct qd_cleanup *entry = qd_alloc(arena, sizeof *entry);
    if (!entry) {
        cleanup(object);
        return false;
    }
    *entry = (struct qd_cleanup){.next = arena->cleanups, .function = cleanup, .object = object};
    arena->cleanups = entry;
    return true;
}

static void close_scratch(void *scratch) {
    qd_arena_close(scratch);
}

bool qd_scratch_within(qd_arena *arena, qd_arena *scratch) {
    *scratch = qd_scratch_of(arena);
    return qd_arena_defer(arena, close_scratch, scratch);
}

void qd_arena_explain(const qd_arena *arena, qd_error *error) {
    if (arena->past_limit)
        qd_error_set(error, QD_TOO_LARGE, "this needs more than the %zu MiB of memory that it may use",
                     arena->past_limit >> 20);
    else
        qd_error_set(error, QD_RESOURCE_EXHAUSTED, "the memory budget is spent; try again shortly");
}
