#include "runtime/memory.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

constexpr int SMALLEST = 4096;
/* from here on a block is its own mapping, so that freeing it really frees it */
constexpr int MAPPED = 128 * 1024;
constexpr int HUGE_PAGE = 2 * 1024 * 1024;

struct qd_kept_block {
    struct qd_kept_block *next;
    size_t size;
};

/* Rounds a size up to one of eight steps between powers of two, and gives that class. */
static struct qd_size_class *class_of(qd_memory *memory, size_t *size) {
    const size_t last = QD_MAX(*size, SMALLEST) - 1;
    const int shift = 60 - __builtin_clzll(last);
    *size = ((last >> shift) + 1) << shift;
    return &memory->classes[(size_t)shift * 8 + (last >> shift) - 8];
}

static void *system_block(size_t size) {
    if (size < MAPPED)
        return aligned_alloc(64, size);
    void *block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return nullptr;
    if (size >= HUGE_PAGE)
        madvise(block, size, MADV_HUGEPAGE);
    return block;
}

static void free_blocks(struct qd_kept_block *block) {
    for (struct qd_kept_block *next; block; block = next) {
        next = block->next;
        if (block->size < MAPPED)
            free(block);
        else
            munmap(block, block->size);
    }
}

static struct qd_kept_block *take_kept(qd_memory *memory, struct qd_size_class *bin) {
    struct qd_kept_block *block = bin->blocks;
    bin->blocks = block->next;
    bin->count--;
    bin->unneeded = QD_MIN(bin->unneeded, bin->count);
    memory->kept -= block->size;
    return block;
}

/* Moves a kept block to a list that the caller frees once it has let go of the lock. */
static void evict(qd_memory *memory, struct qd_size_class *bin, struct qd_kept_block **evicted) {
    struct qd_kept_block *block = take_kept(memory, bin);
    block->next = *evicted;
    *evicted = block;
}

static struct qd_kept_block *evict_down_to(qd_memory *memory, size_t kept) {
    struct qd_kept_block *evicted = nullptr;
    for (size_t index = QD_SIZE_CLASSES; memory->kept > kept && index-- > 0;)
        while (memory->kept > kept && memory->classes[index].blocks)
            evict(memory, &memory->classes[index], &evicted);
    return evicted;
}

static void *acquire(qd_heap *heap, size_t *size) {
    qd_memory *memory = (qd_memory *)heap;
    struct qd_size_class *bin = class_of(memory, size);
    struct qd_kept_block *block = nullptr, *evicted = nullptr;
    uv_mutex_lock(&memory->lock);
    const bool fits = *size <= memory->budget - memory->in_use;
    if (fits) {
        memory->in_use += *size;
        if (bin->blocks)
            block = take_kept(memory, bin);
        else
            evicted = evict_down_to(memory, memory->budget - memory->in_use);
    }
    uv_mutex_unlock(&memory->lock);
    if (block || !fits)
        return block;
    free_blocks(evicted);
    block = system_block(*size);
    if (!block) {
        uv_mutex_lock(&memory->lock);
        memory->in_use -= *size;
        uv_mutex_unlock(&memory->lock);
    }
    return block;
}

static void release(qd_heap *heap, void *bytes, size_t size) {
    qd_memory *memory = (qd_memory *)heap;
    struct qd_size_class *bin = class_of(memory, &size);
    struct qd_kept_block *block = bytes;
    uv_mutex_lock(&memory->lock);
    *block = (struct qd_kept_block){.next = bin->blocks, .size = size};
    bin->blocks = block;
    bin->count++;
    memory->in_use -= size;
    memory->kept += size;
    uv_mutex_unlock(&memory->lock);
}

void qd_memory_init(qd_memory *memory, size_t budget) {
    *memory = (qd_memory){.heap = {acquire, release}, .budget = budget};
    uv_mutex_init(&memory->lock);
}

void qd_memory_close(qd_memory *memory) {
    free_blocks(evict_down_to(memory, 0));
    uv_mutex_destroy(&memory->lock);
}

qd_arena qd_memory_arena(qd_memory *memory, qd_account *account) {
    /* The last eighth is for rounding up to a size class. */
    *account = (qd_account){.limit = memory->budget / 8 * 7};
    return (qd_arena){.heap = &memory->heap, .account = account};
}

size_t qd_memory_in_use(qd_memory *memory) {
    uv_mutex_lock(&memory->lock);
    const size_t in_use = memory->in_use;
    uv_mutex_unlock(&memory->lock);
    return in_use;
}

void qd_memory_trim(qd_memory *memory) {
    struct qd_kept_block *evicted = nullptr;
    uv_mutex_lock(&memory->lock);
    for (struct qd_size_class *bin = memory->classes; bin < memory->classes + QD_SIZE_CLASSES; bin++) {
        for (size_t left = bin->unneeded; left > 0; left--)
            evict(memory, bin, &evicted);
        bin->unneeded = bin->count;
    }
    uv_mutex_unlock(&memory->lock);
    if (evicted) {
        free_blocks(evicted);
        malloc_trim(0);
    }
}
