#include "store/backup.h"

#include "store/directory.h"

#include <sqlite3.h>

constexpr int BUSY_MILLISECONDS = 5000; /* for a daemon that is starting or stopping */

/* One step takes every page in one read transaction. Smaller ones would start over after each write. */
static int copy_pages(sqlite3 *source, sqlite3 *copy) {
    sqlite3_busy_timeout(source, BUSY_MILLISECONDS);
    /* A failed copy is thrown away, so it needs no journal beside it. */
    const int prepared = sqlite3_exec(copy, "PRAGMA journal_mode = OFF", nullptr, nullptr, nullptr);
    sqlite3_backup *backup =
        prepared == SQLITE_OK ? sqlite3_backup_init(copy, "main", source, "main") : nullptr;
    if (!backup)
        return sqlite3_errcode(copy);
    const int result = sqlite3_backup_step(backup, -1);
    const int finished = sqlite3_backup_finish(backup);
    return result == SQLITE_DONE ? finished : result;
}

qd_code qd_store_backup(const char *directory, const char *path, qd_arena *arena, qd_error *error) {
    const char *from, *to = qd_sprintf(arena, "%s%s", qd_path_guard(path), path);
    if (!to)
        return qd_no_room(arena, error);
    QD_TRY(qd_directory_find_store(directory, arena, &from, error));
    sqlite3 *source = nullptr, *copy = nullptr;
    int result = sqlite3_open_v2(from, &source, SQLITE_OPEN_READONLY, nullptr);
    if (result == SQLITE_OK)
        result = sqlite3_open_v2(to, &copy, SQLITE_OPEN_READWRITE, nullptr);
    if (result == SQLITE_OK)
        result = copy_pages(source, copy);
    sqlite3_close(copy);
    sqlite3_close(source);
    if (result != SQLITE_OK)
        return qd_fail(error, QD_INTERNAL, "cannot copy the store %s: %s", from, sqlite3_errstr(result));
    return QD_OK;
}
