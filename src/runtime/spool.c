#include "runtime/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

constexpr int MOST_KEPT_FREE = 256 << 20;

static qd_code file_failed(const qd_spool *spool, qd_error *error) {
    const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EMFILE;
    const qd_code code = is_full ? QD_RESOURCE_EXHAUSTED : QD_INTERNAL;
    return qd_fail(error, code, "cannot keep a large reply in %s: %s", spool->directory, strerror(errno));
}

/* The store may be on the same disk, so replies leave some of it alone. */
static qd_code check_disk(const qd_spool *spool, size_t size, qd_error *error) {
    struct statvfs disk;
    if (fstatvfs(spool->file, &disk) != 0)
        return file_failed(spool, error);
    if (disk.f_bavail * disk.f_frsize >= size + QD_MIN(disk.f_blocks * disk.f_frsize / 16, MOST_KEPT_FREE))
        return QD_OK;
    errno = ENOSPC;
    return file_failed(spool, error);
}

static void *close_descriptor(void *file) {
    close((int)(intptr_t)file);
    return nullptr;
}

/* Freeing a gigabyte of a file takes a tenth of a second or more, and the caller may be the loop. */
static void close_file(void *spool) {
    void *file = (void *)(intptr_t)((qd_spool *)spool)->file; // NOLINT(performance-no-int-to-ptr)
    pthread_t closer;
    if (pthread_create(&closer, nullptr, close_descriptor, file) == 0)
        pthread_detach(closer);
    else
        close_descriptor(file);
}

static qd_code open_file(qd_spool *spool, qd_error *error) {
    char *path = qd_sprintf(spool->arena, "%s/.quantd-reply-XXXXXX", spool->directory);
    if (!path)
        return qd_no_room(spool->arena, error);
    spool->file = mkostemp(path, O_CLOEXEC);
    if (spool->file < 0)
        return file_failed(spool, error);
    unlink(path);
    return qd_arena_defer(spool->arena, close_file, spool) ? QD_OK : qd_no_room(spool->arena, error);
}

qd_code qd_spool_reserve(qd_spool *spool, size_t size, qd_piece *piece, qd_error *error) {
    if (size <= spool->allowance) {
        spool->allowance -= size;
        *piece = (qd_piece){.data = qd_alloc(spool->arena, size), .size = size};
        return piece->data ? QD_OK : qd_no_room(spool->arena, error);
    }
    if (spool->file_size == 0)
        QD_TRY(open_file(spool, error));
    *piece = (qd_piece){.size = size, .offset = spool->file_size};
    spool->file_size += size;
    return check_disk(spool, size, error);
}

qd_code qd_spool_write(const qd_spool *spool, qd_piece piece, size_t at, const void *bytes, size_t size,
                       qd_error *error) {
    if (piece.data && size) {
        memcpy((char *)piece.data + at, bytes, size);
        return QD_OK;
    }
    if (size)
        QD_TRY(check_disk(spool, size, error));
    for (size_t done = 0; done < size;) {
        const ssize_t written =
            pwrite(spool->file, (const char *)bytes + done, size - done, (off_t)(piece.offset + at + done));
        if (written < 0)
            return file_failed(spool, error);
        done += (size_t)written;
    }
    return QD_OK;
}

void qd_body_add(qd_body *body, qd_piece piece) {
    if (piece.size)
        qd_buffer_add(&body->pieces, &piece, sizeof piece);
    body->size += piece.size;
}

qd_code qd_body_read(qd_body *body, void *bytes, size_t *size, qd_error *error) {
    size_t count, done = 0;
    const qd_piece *pieces = qd_body_pieces(body, &count);
    while (done < *size && body->next_piece < count) {
        const qd_piece *piece = &pieces[body->next_piece];
        ssize_t step = (ssize_t)QD_MIN(*size - done, piece->size - body->next_offset);
        if (piece->data)
            memcpy((char *)bytes + done, (char *)piece->data + body->next_offset, (size_t)step);
        else
            step = pread(body->spool->file, (char *)bytes + done, (size_t)step,
                         (off_t)(piece->offset + body->next_offset));
        if (step <= 0)
            return file_failed(body->spool, error);
        done += (size_t)step;
        body->next_offset += (size_t)step;
        if (body->next_offset == piece->size) {
            body->next_piece++;
            body->next_offset = 0;
        }
    }
    *size = done;
    return QD_OK;
}
