/* The rig's files, and a VFS that lets the store's calls on them fail. */
#include "rig/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

bool (*rig_disk_fails)();
bool rig_store_is_written;

static sqlite3_vfs *real_vfs;
/* The database and its log have a table of methods each, but the same functions to read and write. */
static sqlite3_io_methods real, watched[2];

static bool fails() {
    if (!rig_disk_fails || !rig_disk_fails())
        return false;
    errno = EIO;
    return true;
}

static int read_file(sqlite3_file *file, void *bytes, int size, sqlite3_int64 offset) {
    return fails() ? SQLITE_IOERR_READ : real.xRead(file, bytes, size, offset);
}

/* A write that fails has written half. */
static int write_file(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset) {
    rig_store_is_written = true;
    if (!fails())
        return real.xWrite(file, bytes, size, offset);
    real.xWrite(file, bytes, size / 2, offset);
    return SQLITE_FULL;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size) {
    return fails() ? SQLITE_IOERR_TRUNCATE : real.xTruncate(file, size);
}

static int sync_file(sqlite3_file *, int) {
    return fails() ? SQLITE_IOERR_FSYNC : SQLITE_OK;
}

static int open_file(sqlite3_vfs *, const char *name, sqlite3_file *file, int flags, int *opened) {
    const int result = real_vfs->xOpen(real_vfs, name, file, flags, opened);
    if (result != SQLITE_OK)
        return result;
    sqlite3_io_methods *methods = &watched[!(flags & SQLITE_OPEN_MAIN_DB)];
    *methods = real = *file->pMethods;
    methods->xRead = read_file;
    methods->xWrite = write_file;
    methods->xTruncate = truncate_file;
    methods->xSync = sync_file;
    file->pMethods = methods;
    return SQLITE_OK;
}

void rig_watch_disk() {
    static sqlite3_vfs vfs;
    real_vfs = sqlite3_vfs_find(nullptr);
    vfs = *real_vfs;
    vfs.zName = "rig";
    vfs.xOpen = open_file;
    REQUIRE(sqlite3_vfs_register(&vfs, true) == SQLITE_OK, "no VFS");
}

rig_bytes rig_read_file(const char *path, qd_arena *arena) {
    struct stat status;
    if (stat(path, &status) != 0)
        return (rig_bytes){"", 0};
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    char *bytes = qd_alloc(arena, (size_t)status.st_size);
    REQUIRE(bytes && read(file, bytes, (size_t)status.st_size) == status.st_size, "%s: %m", path);
    close(file);
    return (rig_bytes){bytes, (size_t)status.st_size};
}

/* Cut afterwards, since ext4 writes a file out at once when it is opened with O_TRUNC. */
void rig_write_file(const char *path, rig_bytes bytes) {
    const int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(write(file, bytes.data, bytes.size) == (ssize_t)bytes.size &&
                ftruncate(file, (off_t)bytes.size) == 0,
            "%s: %m", path);
    close(file);
}
