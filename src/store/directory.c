#include "store/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A new directory survives a power cut only once its parent has been synced. */
static bool sync_parent(const char *path) {
    char parent[PATH_MAX + 4];
    snprintf(parent, sizeof parent, "%s/..", path);
    const int descriptor = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const bool synced = fsync(descriptor) == 0;
    close(descriptor);
    return synced;
}

qd_code qd_directory_create(const char *path, qd_error *error) {
    char part[PATH_MAX];
    for (size_t end = 1, length = strlen(path); end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        snprintf(part, sizeof part, "%.*s", (int)end, path);
        if (mkdir(part, 0700) == 0 ? !sync_parent(part) : errno != EEXIST)
            return qd_fail(error, QD_UNAVAILABLE, "cannot create the directory %s: %m", part);
    }
    return QD_OK;
}

qd_code qd_directory_claim(const char *path, int *descriptor, qd_error *error) {
    QD_TRY(qd_directory_create(path, error));
    *descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*descriptor < 0)
        return qd_fail(error, QD_UNAVAILABLE, "cannot open the data directory %s: %m", path);
    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0)
        return QD_OK;
    if (errno == EWOULDBLOCK)
        return qd_fail(error, QD_UNAVAILABLE,
                       "the data directory %s is in use by another quantd; stop that one or choose another",
                       path);
    return qd_fail(error, QD_UNAVAILABLE, "cannot lock the data directory %s: %m", path);
}

qd_code qd_directory_find_store(const char *directory, qd_arena *arena, const char **path, qd_error *error) {
    *path = qd_sprintf(arena, "%s%s/quantd.db", qd_path_guard(directory), directory);
    if (!*path)
        return qd_no_room(arena, error);
    if (access(*path, R_OK) == 0)
        return QD_OK;
    const qd_code code = errno == ENOENT ? QD_NOT_FOUND : QD_PERMISSION_DENIED;
    return qd_fail(error, code, "cannot read the store %s: %m", *path);
}
