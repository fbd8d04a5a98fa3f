#include "runtime/regions.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <nettle/base16.h>
#include <nettle/memops.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* An id's first digits find the region; the rest are compared in constant time. */
constexpr int ID_BYTES = 24;
constexpr int ID_DIGITS = 2 * ID_BYTES;
constexpr int KEY_DIGITS = 16;

struct qd_region {
    qd_task unmap;
    qd_regions *all;
    char id[ID_DIGITS + 1];
    qd_peer owner;
    char *bytes;
    size_t size;
    atomic_int holders;
};

static int compare_keys(const void *left, const void *right) {
    return memcmp(((const qd_region *)left)->id, ((const qd_region *)right)->id, KEY_DIGITS);
}

static qd_code measure(int file, size_t *size, qd_error *error) {
    struct statfs system;
    struct stat status;
    /* Huge pages can run out, and the fault would be the daemon's. */
    if (fcntl(file, F_GET_SEALS) < 0 || fstatfs(file, &system) != 0 || system.f_type != TMPFS_MAGIC)
        return qd_invalid(error, "the descriptor must come from memfd_create(), without MFD_HUGETLB");
    if (fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0 || fstat(file, &status) != 0)
        return qd_invalid(error, "the memfd must be made with MFD_ALLOW_SEALING, and be sent only once");
    *size = (size_t)status.st_size;
    return *size ? QD_OK : qd_invalid(error, "the memfd is empty; give it a size first");
}

/* A hole would be filled at the daemon's cost, and the seal against writes is the one that stops new holes.
 * It spares the mappings that exist. */
static qd_code pin_pages(int file, size_t size, qd_error *error) {
    if (fcntl(file, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) != 0)
        return qd_invalid(error, "cannot seal the memfd: %s", strerror(errno));
    const off_t hole = lseek(file, 0, SEEK_HOLE);
    if (hole != (off_t)size)
        return qd_invalid(error, "the memfd has no page at offset %jd; map it with MAP_POPULATE first",
                          (intmax_t)hole);
    return QD_OK;
}

static qd_code map(qd_region *region, int file, qd_error *error) {
    QD_TRY(measure(file, &region->size, error));
    void *bytes = mmap(nullptr, region->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED)
        return qd_fail(error, errno == ENOMEM ? QD_RESOURCE_EXHAUSTED : QD_INVALID_ARGUMENT,
                       "cannot map the memfd for writing: %s", strerror(errno));
    region->bytes = bytes;
    QD_TRY(pin_pages(file, region->size, error));
    madvise(bytes, region->size, MADV_DONTDUMP);
    madvise(bytes, region->size, MADV_POPULATE_READ); /* at once, it costs a fraction of the faults */
    return QD_OK;
}

static qd_code enlist(qd_region *region, qd_error *error) {
    qd_regions *all = region->all;
    uint8_t random[ID_BYTES];
    if (uv_random(nullptr, nullptr, random, sizeof random, 0, nullptr) != 0)
        return qd_fail(error, QD_INTERNAL, "there are no random numbers for the region's id");
    base16_encode_update(region->id, sizeof random, random);
    pthread_mutex_lock(&all->lock);
    qd_region *const *filed = tsearch(region, &all->by_id, compare_keys);
    const bool is_filed = filed && *filed == region;
    all->bytes += is_filed ? region->size : 0;
    pthread_mutex_unlock(&all->lock);
    return is_filed ? QD_OK : qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for the region");
}

static void destroy(qd_region *region) {
    if (region->bytes)
        munmap(region->bytes, region->size);
    free(region);
}

static void unmap(qd_task *task) {
    qd_region *region = (qd_region *)task;
    qd_regions *all = region->all;
    const size_t size = region->size;
    destroy(region);
    pthread_mutex_lock(&all->lock);
    all->bytes -= size;
    pthread_mutex_unlock(&all->lock);
}

qd_code qd_region_add(qd_regions *regions, int file, qd_peer owner, qd_region **region, qd_error *error) {
    qd_region *added = malloc(sizeof *added);
    if (!added)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for the region");
    *added = (qd_region){.unmap.run = unmap, .all = regions, .owner = owner, .holders = 1};
    if (map(added, file, error) != QD_OK || enlist(added, error) != QD_OK) {
        destroy(added);
        return error->code;
    }
    *region = added;
    return QD_OK;
}

const char *qd_region_id(const qd_region *region) {
    return region->id;
}

static void release(void *object) {
    qd_region *region = object;
    if (--region->holders > 0)
        return;
    if (region->all->workers)
        qd_workers_submit(region->all->workers, &region->unmap, false);
    else
        unmap(&region->unmap);
}

void qd_region_remove(qd_region *region) {
    pthread_mutex_lock(&region->all->lock);
    tdelete(region, &region->all->by_id, compare_keys);
    pthread_mutex_unlock(&region->all->lock);
    release(region);
}

static qd_region *hold(qd_regions *regions, qd_peer user, const char *id) {
    qd_region wanted;
    if (!regions || !user.is_known || strlen(id) != ID_DIGITS)
        return nullptr;
    memcpy(wanted.id, id, ID_DIGITS);
    pthread_mutex_lock(&regions->lock);
    qd_region *const *found = tfind(&wanted, &regions->by_id, compare_keys);
    qd_region *region = found ? *found : nullptr;
    if (region && memeql_sec(region->id, id, ID_DIGITS) && region->owner.pid == user.pid &&
        region->owner.uid == user.uid)
        region->holders++;
    else
        region = nullptr;
    pthread_mutex_unlock(&regions->lock);
    return region;
}

qd_code qd_regions_use(qd_regions *regions, qd_peer user, const char *id, int64_t offset, int64_t size,
                       qd_arena *arena, void **bytes, qd_error *error) {
    qd_region *region = hold(regions, user, id);
    if (!region)
        return qd_fail(
            error, QD_NOT_FOUND,
            "there is no such region; one lasts as long as the connection that shared it, and serves "
            "only that process, over a Unix socket");
    if (!qd_arena_defer(arena, release, region))
        return qd_no_room(arena, error);
    if (offset < 0 || size < 0 || size > (int64_t)region->size - offset)
        return qd_invalid(error, "%" PRId64 " bytes at offset %" PRId64 " do not lie within the region's %zu",
                          size, offset, region->size);
    *bytes = region->bytes + offset;
    return QD_OK;
}

size_t qd_regions_bytes(qd_regions *regions) {
    pthread_mutex_lock(&regions->lock);
    const size_t bytes = regions->bytes;
    pthread_mutex_unlock(&regions->lock);
    return bytes;
}
