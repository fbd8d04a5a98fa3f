#include "cli/output.h"

#include "cli/print.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* What is not yet whole, newest first, so that a folder comes after its files. Static, for the signal
 * handler.
 */
typedef struct leftover {
    const char *path;
    struct leftover *next;
} leftover;

static leftover *_Atomic leftovers;

static void remove_leftovers(void *) {
    for (const leftover *item = leftovers; item; item = item->next)
        if (unlink(item->path) != 0)
            rmdir(item->path);
    leftovers = nullptr;
}

static void remove_and_end(int number) {
    remove_leftovers(nullptr);
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_signals() {
    static const int ending[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    for (size_t index = 0; index < QD_COUNT(ending); index++)
        if (signal(ending[index], remove_and_end) == SIG_IGN) /* as under nohup */
            signal(ending[index], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* the write fails instead */
}

/* Gives a path in `directory` that will be removed. It is noted before it is made, so that no signal is
 * early.
 */
static qd_code note_leftover(qd_cli *cli, const char *directory, const char *name, char **path) {
    leftover *item = QD_NEW(cli->arena, leftover, 1);
    *path = qd_sprintf(cli->arena, "%s/%s", directory, name);
    if (!item || !*path || (!leftovers && !qd_arena_defer(cli->arena, remove_leftovers, nullptr)))
        return qd_cli_no_room(cli);
    *item = (leftover){*path, leftovers};
    leftovers = item;
    catch_signals();
    return QD_OK;
}

static void close_stream(void *object) {
    const qd_output *output = object;
    if (output->stream)
        fclose(output->stream);
}

static qd_code unwritable(qd_cli *cli, const char *path) {
    return qd_fail(cli->error, QD_INTERNAL, "cannot write %s: %m", path);
}

static qd_code refuse_existing(qd_cli *cli, const char *path) {
    return qd_fail(cli->error, QD_ABORTED, "%s exists already; choose another name", path);
}

static mode_t current_umask() {
    const mode_t mask = umask(0);
    umask(mask);
    return mask;
}

/* Decides the file's permissions, and follows a link so that what it points to is replaced. */
static qd_code inspect(qd_cli *cli, qd_output *output, mode_t *mode) {
    struct stat status;
    *mode = output->kind == QD_NEW_PRIVATE ? 0600 : 0666 & ~current_umask();
    if (lstat(output->path, &status) != 0)
        return QD_OK;
    if (output->kind == QD_NEW_PRIVATE)
        return refuse_existing(cli, output->path);
    if (stat(output->path, &status) != 0 || !S_ISREG(status.st_mode))
        return qd_invalid(cli->error, "%s exists and is not a regular file", output->path);
    *mode = status.st_mode & 0777;
    char *target = qd_alloc(cli->arena, PATH_MAX);
    if (!target)
        return qd_cli_no_room(cli);
    if (access(output->path, W_OK) != 0 || !realpath(output->path, target))
        return unwritable(cli, output->path);
    output->path = target;
    return QD_OK;
}

static qd_code start(qd_cli *cli, const char *path, qd_output_kind kind, qd_output **output) {
    *output = QD_NEW(cli->arena, qd_output, 1);
    if (!*output || !qd_arena_defer(cli->arena, close_stream, *output))
        return qd_cli_no_room(cli);
    **output = (qd_output){.path = path, .kind = kind};
    return QD_OK;
}

/* The name is a template for mkstemp and its kin. */
static qd_code name_temporary(qd_cli *cli, qd_output *output) {
    char *copy = qd_strdup(cli->arena, output->path);
    if (!copy)
        return qd_cli_no_room(cli);
    output->directory = dirname(copy);
    return note_leftover(cli, output->directory, ".quantd-XXXXXX", &output->temporary);
}

qd_code qd_output_open(qd_cli *cli, const char *path, qd_output_kind kind, qd_output **result) {
    QD_TRY(start(cli, path, kind, result));
    qd_output *output = *result;
    mode_t mode;
    QD_TRY(inspect(cli, output, &mode));
    QD_TRY(name_temporary(cli, output));
    const int descriptor = mkostemp(output->temporary, O_CLOEXEC);
    if (descriptor < 0)
        return unwritable(cli, path);
    output->stream = fdopen(descriptor, "w");
    if (!output->stream)
        return qd_cli_no_room(cli);
    return fchmod(descriptor, mode) == 0 ? QD_OK : unwritable(cli, path);
}

static bool is_content(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static bool is_empty_folder(const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    const struct dirent *entry = readdir(folder);
    while (entry && !is_content(entry))
        entry = readdir(folder);
    closedir(folder);
    return !entry;
}

/* As inspect. Only an empty folder is replaced, and a mount point cannot be. */
static qd_code inspect_folder(qd_cli *cli, qd_output *output, mode_t *mode) {
    struct stat status, parent;
    *mode = 0777 & ~current_umask();
    if (lstat(output->path, &status) != 0)
        return errno == ENOTDIR ? unwritable(cli, output->path) : QD_OK;
    if (!is_empty_folder(output->path))
        return refuse_existing(cli, output->path);
    char *target = qd_alloc(cli->arena, PATH_MAX), *above = qd_sprintf(cli->arena, "%s/..", output->path);
    if (!target || !above)
        return qd_cli_no_room(cli);
    if (!realpath(output->path, target) || stat(target, &status) != 0 || stat(above, &parent) != 0)
        return unwritable(cli, output->path);
    if (status.st_dev != parent.st_dev)
        return qd_misuse(cli, "%s is a mount point; name a new folder inside it", output->path);
    *mode = status.st_mode & 07777;
    output->path = target;
    return QD_OK;
}

qd_code qd_output_open_folder(qd_cli *cli, const char *path, qd_output **result) {
    QD_TRY(start(cli, path, QD_REPLACE, result));
    qd_output *output = *result;
    mode_t mode;
    output->is_folder = true;
    QD_TRY(inspect_folder(cli, output, &mode));
    QD_TRY(name_temporary(cli, output));
    return mkdtemp(output->temporary) && chmod(output->temporary, mode) == 0 ? QD_OK : unwritable(cli, path);
}

qd_code qd_output_add(qd_cli *cli, qd_output *output, const char *name, bool is_folder) {
    char *path;
    QD_TRY(note_leftover(cli, output->temporary, name, &path));
    if (is_folder)
        return mkdir(path, 0777) == 0 ? QD_OK : unwritable(cli, output->path);
    FILE *last = output->stream;
    output->stream = nullptr;
    if (last && fclose(last) != 0)
        return unwritable(cli, output->path);
    output->stream = fopen(path, "wxe");
    return output->stream ? QD_OK : unwritable(cli, output->path);
}

qd_code qd_output_write(qd_cli *cli, qd_output *output, const void *bytes, size_t size) {
    return !size || fwrite(bytes, 1, size, output->stream) == size ? QD_OK : unwritable(cli, output->path);
}

/* Some file systems cannot sync a folder. */
static bool sync_path(const char *path) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const bool is_synced = fsync(descriptor) == 0 || errno == EINVAL;
    const int cause = errno;
    close(descriptor);
    errno = cause;
    return is_synced;
}

static bool sync_output(const qd_output *output) {
    if (output->stream && (fflush(output->stream) != 0 || fsync(fileno(output->stream)) != 0))
        return false;
    for (const leftover *item = leftovers; output->is_folder && item; item = item->next)
        if (!sync_path(item->path))
            return false;
    return true;
}

qd_code qd_output_commit(qd_cli *cli, qd_output *output) {
    if (!sync_output(output))
        return unwritable(cli, output->path);
    /* Unlike rename, link fails if the name has been taken meanwhile. */
    if ((output->kind == QD_REPLACE ? rename : link)(output->temporary, output->path) != 0)
        return errno == EEXIST || errno == ENOTEMPTY ? refuse_existing(cli, output->path)
                                                     : unwritable(cli, output->path);
    /* A drop box can be written but not opened. */
    return sync_path(output->directory) || errno == EACCES ? QD_OK : unwritable(cli, output->directory);
}

static qd_code write_to_terminal(qd_cli *cli, const void *bytes, size_t size, bool is_binary) {
    if (is_binary)
        return qd_misuse(cli, "the output is binary; give --output FILE, or redirect it");
    const char *text = qd_strndup(cli->arena, size ? bytes : "", size);
    if (!text)
        return qd_cli_no_room(cli);
    qd_print_lines(stdout, text);
    return QD_OK;
}

qd_code qd_output_bytes(qd_cli *cli, const void *bytes, size_t size, bool is_binary) {
    const char *path = qd_flag_value(cli, "output");
    if (!path || strcmp(path, "-") == 0) {
        if (isatty(STDOUT_FILENO))
            return write_to_terminal(cli, bytes, size, is_binary);
        return qd_output_write(cli, &(qd_output){.path = "standard output", .stream = stdout}, bytes, size);
    }
    qd_output *output;
    QD_TRY(qd_output_open(cli, path, QD_REPLACE, &output));
    QD_TRY(qd_output_write(cli, output, bytes, size));
    return qd_output_commit(cli, output);
}
