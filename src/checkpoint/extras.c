#include "checkpoint/extras.h"

#include <errno.h>
#include <fts.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

static bool is_other_format(const char *name) {
    static const char *const endings[] = {".bin",     ".pt",      ".pth",  ".ckpt", ".h5",       ".keras",
                                          ".msgpack", ".ot",      ".onnx", ".ort",  ".gguf",     ".onnx_data",
                                          ".tflite",  ".mlmodel", ".nemo", ".pb",   ".onnx.data"};
    for (size_t index = 0; index < QD_COUNT(endings); index++)
        if (qd_ends_with(name, endings[index]))
            return true;
    return qd_ends_with(name, ".index.json") && !qd_ends_with(name, ".safetensors.index.json");
}

static bool holds_other_format(const char *folder) {
    static const char *const names[] = {"onnx", "openvino", "coreml", "original"};
    for (size_t index = 0; index < QD_COUNT(names); index++)
        if (strcmp(folder, names[index]) == 0)
            return true;
    return false;
}

/* Safetensors in a subfolder belong to another module, such as the 2_Dense of a sentence encoder. */
static const char *reason_to_leave(const FTSENT *entry, const struct stat *target) {
    const char *name = entry->fts_name;
    if (entry->fts_info == FTS_D && *name == '.')
        return "a hidden folder";
    if (entry->fts_info == FTS_D ? holds_other_format(name) : is_other_format(name))
        return "another format of the weights";
    if (entry->fts_info == FTS_D)
        return nullptr;
    if (!S_ISREG(target->st_mode))
        return S_ISDIR(target->st_mode) ? "a link to a folder" : "not a regular file";
    const bool is_weights =
        qd_ends_with(name, ".safetensors") || qd_ends_with(name, ".safetensors.index.json");
    return is_weights && entry->fts_level == 1 ? "another copy of the weights" : nullptr;
}

static bool is_rewritten(const qd_checkpoint *checkpoint, const char *name) {
    for (size_t index = 0; index < checkpoint->shard_count; index++)
        if (strcmp(name, checkpoint->shards[index].name) == 0)
            return true;
    return strcmp(name, QD_CONFIG_NAME) == 0 ||
           (checkpoint->index_name && strcmp(name, checkpoint->index_name) == 0);
}

static bool lies_in(const char *path, const char *folder) {
    return strncmp(path, folder, strlen(folder)) == 0 && path[strlen(folder)] == '/';
}

/* A stranger's model may link to a private file, which would be published with the result. So links must lead
 * into the folder, to where its weights really lie, or within the Hugging Face cache that it is part of. */
static qd_code check_link(const qd_checkpoint *checkpoint, const char *link, qd_error *error) {
    char target[PATH_MAX], folder[PATH_MAX], shard[PATH_MAX];
    if (!realpath(link, target) || !realpath(checkpoint->path, folder) ||
        !realpath(checkpoint->shards->file.path, shard))
        return qd_file_unreadable(link, error);
    char *repository = strstr(folder, "/models--");
    if (repository && strstr(repository, "/snapshots/"))
        *repository = '\0';
    if (lies_in(target, folder) || lies_in(target, dirname(shard)))
        return QD_OK;
    return qd_invalid(error,
                      "%.300s is a link to %.300s, outside the model; if that file belongs to it, copy it in",
                      link, target);
}

static qd_code visit(const qd_checkpoint *checkpoint, FTS *walk, FTSENT *entry, qd_buffer *extras,
                     qd_error *error) {
    errno = entry->fts_errno;
    if (errno)
        return qd_file_unreadable(entry->fts_path, error);
    if (entry->fts_level == 0 || entry->fts_info == FTS_DP)
        return QD_OK;
    const char *name = entry->fts_path + strlen(checkpoint->path);
    name += strspn(name, "/");
    const bool is_link = entry->fts_info == FTS_SL;
    if (is_rewritten(checkpoint, name))
        return is_link && strcmp(name, QD_CONFIG_NAME) == 0 ? check_link(checkpoint, entry->fts_path, error)
                                                            : QD_OK;
    struct stat target = {};
    if (!is_other_format(name) && stat(entry->fts_path, &target) != 0)
        return qd_file_unreadable(entry->fts_path, error);
    const qd_extra extra = {qd_strdup(extras->arena, name), entry->fts_info == FTS_D, (size_t)target.st_size,
                            reason_to_leave(entry, &target)};
    if (extra.reason)
        fts_set(walk, entry, FTS_SKIP);
    else if (is_link)
        QD_TRY(check_link(checkpoint, entry->fts_path, error));
    qd_buffer_add(extras, &extra, sizeof extra);
    return extra.name ? QD_OK : qd_no_room(extras->arena, error);
}

static int by_name(const FTSENT **left, const FTSENT **right) {
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

qd_code qd_list_extras(qd_checkpoint *checkpoint, qd_arena *arena, qd_error *error) {
    char *const roots[] = {(char *)checkpoint->path, nullptr};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
    if (!walk)
        return qd_file_unreadable(checkpoint->path, error);
    qd_buffer extras = {.arena = arena};
    qd_code code = QD_OK;
    for (FTSENT *entry; code == QD_OK && (entry = fts_read(walk));)
        code = visit(checkpoint, walk, entry, &extras, error);
    if (code == QD_OK && errno)
        code = qd_file_unreadable(checkpoint->path, error);
    fts_close(walk);
    QD_TRY(code);
    QD_TRY(qd_buffer_finish(&extras, error));
    checkpoint->extras = (qd_extra *)extras.data;
    checkpoint->extra_count = extras.size / sizeof(qd_extra);
    return QD_OK;
}
