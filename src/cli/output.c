#include "cli/output.h"

#include "cli/print.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char temporary[PATH_MAX]; /* static, for the signal handler */

static void remove_and_end(int number) {
    unlink(temporary);
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_signals(void) {
    static const int ending[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    for (size_t index = 0; index < QD_COUNT(ending); index++)
        if (signal(ending[index], remove_and_end) == SIG_IGN) /* as under nohup */
            signal(ending[index], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* the write fails instead */
}

static void discard(void *object) {
    const qd_output *output = object;
    if (output->stream)
        fclose(output->stream);
    unlink(output->temporary);
}

static qd_code unwritable(qd_cli *cli, const char *path) {
    return qd_fail(cli->error, QD_INTERNAL, "cannot write %s: %m", path);
}

static qd_code refuse_existing(qd_cli *cli, const char *path) {
    return qd_fail(cli->error, QD_ABORTED, "%s exists already; choose another name", path);
}

/* Decides the file's permissions, and follows a link so that what it points to is replaced. */
static qd_code inspect(qd_cli *cli, qd_output *output, mode_t *mode) {
    struct stat status;
    const mode_t mask = umask(0);
    umask(mask);
    *mode = output->kind == QD_NEW_PRIVATE ? 0600 : 0666 & ~mask;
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

qd_code qd_output_open(qd_cli *cli, const char *path, qd_output_kind kind, qd_output **result) {
    qd_output *output = *result = QD_NEW(cli->arena, qd_output, 1);
    if (!output)
        return qd_cli_no_room(cli);
    *output = (qd_output){.path = path, .temporary = temporary, .kind = kind};
    mode_t mode;
    QD_TRY(inspect(cli, output, &mode));
    char *copy = qd_strdup(cli->arena, output->path);
    if (!copy)
        return qd_cli_no_room(cli);
    output->directory = dirname(copy);
    snprintf(temporary, sizeof temporary, "%s/.quantd-XXXXXX", output->directory);
    catch_signals();
    const int descriptor = mkostemp(temporary, O_CLOEXEC);
    if (descriptor < 0)
        return unwritable(cli, path);
    output->stream = fdopen(descriptor, "w");
    if (!qd_arena_defer(cli->arena, discard, output) || !output->stream)
        return qd_cli_no_room(cli);
    return fchmod(descriptor, mode) == 0 ? QD_OK : unwritable(cli, path);
}

qd_code qd_output_write(qd_cli *cli, qd_output *output, const void *bytes, size_t size) {
    return !size || fwrite(bytes, 1, size, output->stream) == size ? QD_OK : unwritable(cli, output->path);
}

qd_code qd_output_commit(qd_cli *cli, qd_output *output) {
    if (fflush(output->stream) != 0 || fsync(fileno(output->stream)) != 0)
        return unwritable(cli, output->path);
    /* Unlike rename, link fails if the name has been taken meanwhile. */
    if ((output->kind == QD_REPLACE ? rename : link)(output->temporary, output->path) != 0)
        return errno == EEXIST ? refuse_existing(cli, output->path) : unwritable(cli, output->path);
    const int directory = open(output->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) /* a drop box can be written but not opened */
        return QD_OK;
    const qd_code code =
        fsync(directory) == 0 || errno == EINVAL ? QD_OK : unwritable(cli, output->directory);
    close(directory);
    return code;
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
