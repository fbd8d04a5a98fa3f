#include "store/backup.h"

#include <errno.h>
#include <sqlite3.h>
#include <unistd.h>

enum {
    BUSY_MILLISECONDS = 5000 /* for a daemon that is starting or stopping */
};

/* One step takes every page in one read transaction. Smaller ones would start over after each write. */
static int copy_pages(sqlite3 *source, sqlite3 *copy) {
    sqlite3_busy_timeout(source, BUSY_MILLISECONDS);
    /* A failed copy is thrown away, so it needs no journal beside it. */
    const int prepared = sqlite3_exec(copy, "PRAGMA journal_mode = OFF", NULL, NULL, NULL);
    sqlite3_backup *backup = prepared == SQLITE_OK ? sqlite3_backup_init(copy, "main", source, "main") : NULL;
    if (!backup)
        return sqlite3_errcode(copy);
    const int result = sqlite3_backup_step(backup, -1);
    const int finished = sqlite3_backup_finish(backup);
    return result == SQLITE_DONE ? finished : result;
}

/* The "./" keeps SQLite from taking a name such as "file:x" for a URI. */
static const char *plain_path(const char *start, const char *end, qd_arena *arena) {
    return qd_sprintf(arena, "%s%s%s", *start == '/' ? "" : "./", start, end);
}

qd_code qd_store_backup(const char *directory, const char *path, qd_arena *arena, qd_error *error) {
    const char *from = plain_path(directory, "/quantd.db", arena), *to = plain_path(path, "", arena);
    if (!from || !to)
        return qd_no_room(arena, error);
    if (access(from, R_OK) != 0) {
        const qd_code code = errno == ENOENT ? QD_NOT_FOUND : QD_PERMISSION_DENIED;
        return qd_fail(error, code, "cannot read the store %s: %m", from);
    }
    sqlite3 *source = NULL, *copy = NULL;
    int result = sqlite3_open_v2(from, &source, SQLITE_OPEN_READONLY, NULL);
    if (result == SQLITE_OK)
        result = sqlite3_open_v2(to, &copy, SQLITE_OPEN_READWRITE, NULL);
    if (result == SQLITE_OK)
        result = copy_pages(source, copy);
    sqlite3_close(copy);
    sqlite3_close(source);
    if (result != SQLITE_OK)
        return qd_fail(error, QD_INTERNAL, "cannot copy the store %s: %s", from, sqlite3_errstr(result));
    return QD_OK;
}
