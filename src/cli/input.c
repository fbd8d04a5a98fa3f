#include "cli/input.h"

#include "formats/message_limits.h"
#include "formats/safetensors.h"

#include <errno.h>
#include <strings.h>
#include <sys/stat.h>

constexpr int READ_STEP = 64 * 1024;

typedef struct {
    const char *name;
    int media;
} format_name;

static const format_name document_formats[] = {{"json", QD_MEDIA_JSON},
                                               {"text", QD_MEDIA_TEXT},
                                               {"txt", QD_MEDIA_TEXT},
                                               {"txtpb", QD_MEDIA_TEXT},
                                               {"textproto", QD_MEDIA_TEXT},
                                               {"textpb", QD_MEDIA_TEXT},
                                               {"pbtxt", QD_MEDIA_TEXT},
                                               {"prototxt", QD_MEDIA_TEXT},
                                               {"binary", QD_MEDIA_PROTO},
                                               {"binpb", QD_MEDIA_PROTO},
                                               {"pb", QD_MEDIA_PROTO},
                                               {"bin", QD_MEDIA_PROTO},
                                               {}};

static const format_name tensor_formats[] = {{"safetensors", QD_MEDIA_SAFETENSORS},
                                             {"npy", QD_MEDIA_NPY},
                                             {"json", QD_MEDIA_JSON},
                                             {"bin", QD_MEDIA_BARE},
                                             {}};

static const qd_media *find_format(const format_name *formats, const char *name) {
    for (; formats->name; formats++)
        if (strcasecmp(formats->name, name) == 0)
            return &qd_media_types[formats->media];
    return nullptr;
}

static const char *extension_of(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : "";
}

const qd_media *qd_document_format_of(const char *path) {
    return path ? find_format(document_formats, extension_of(path)) : nullptr;
}

qd_code qd_document_format(qd_cli *cli, const char *path, const qd_media **media) {
    const char *format = qd_flag_value(cli, "format");
    const bool is_named = path && strcmp(path, "-") != 0;
    *media = find_format(document_formats, format ? format : is_named ? extension_of(path) : "json");
    if (*media)
        return QD_OK;
    if (format)
        return qd_misuse(cli, "--format is \"%.64s\"; it must be json, text or binary", format);
    return qd_misuse(cli, "%s does not end in .json, .txtpb or .binpb; give --format json, text or binary",
                     path);
}

qd_code qd_document_format_by_name(qd_cli *cli, const char *path, const qd_media **media) {
    *media = find_format(document_formats, strcmp(path, "-") == 0 ? "json" : extension_of(path));
    return *media ? QD_OK : qd_misuse(cli, "%s must end in .json, .txtpb or .binpb", path);
}

qd_code qd_tensors_format(qd_cli *cli, const char *path, const qd_media **media) {
    *media = find_format(tensor_formats, extension_of(path));
    return *media ? QD_OK : qd_misuse(cli, "%s must end in .safetensors, .npy, .json or .bin", path);
}

const char *qd_input_name(const char *path) {
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

bool qd_same_file(const char *left, const char *right) {
    struct stat first, second;
    return stat(left, &first) == 0 && stat(right, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static qd_code unreadable(qd_cli *cli, const char *path) {
    const qd_code code = errno == ENOENT ? QD_NOT_FOUND : QD_INVALID_ARGUMENT;
    return qd_fail(cli->error, code, "cannot read %s: %m", qd_input_name(path));
}

static void close_stream(void *stream) {
    fclose(stream);
}

static qd_code open_stream(qd_cli *cli, const char *path, FILE **stream) {
    *stream = fopen(path, "re");
    if (!*stream)
        return unreadable(cli, path);
    return qd_arena_defer(cli->arena, close_stream, *stream) ? QD_OK : qd_cli_no_room(cli);
}

qd_code qd_input_open(qd_cli *cli, const char *path, FILE **stream, int64_t *size) {
    struct stat status;
    if (stat(path, &status) != 0)
        return unreadable(cli, path);
    if (!S_ISREG(status.st_mode))
        return qd_invalid(cli->error, "%s is not a regular file", path);
    *size = status.st_size;
    return open_stream(cli, path, stream);
}

/* Reads on until the buffer has `wanted` bytes or the file ends. */
static qd_code read_up_to(qd_cli *cli, const char *path, FILE *stream, size_t wanted, qd_buffer *bytes) {
    while (bytes->size < wanted && !feof(stream)) {
        char *room = qd_buffer_room(bytes, READ_STEP);
        if (!room)
            break;
        bytes->size += fread(room, 1, QD_MIN(wanted - bytes->size, READ_STEP), stream);
        if (ferror(stream))
            return unreadable(cli, path);
    }
    return qd_buffer_finish(bytes, cli->error);
}

qd_code qd_input_read(qd_cli *cli, const char *path, qd_buffer *bytes) {
    FILE *stream = stdin;
    if (strcmp(path, "-") != 0)
        QD_TRY(open_stream(cli, path, &stream));
    *bytes = (qd_buffer){.arena = cli->arena};
    QD_TRY(read_up_to(cli, path, stream, (size_t)QD_MAX_MESSAGE_BYTES + 1, bytes));
    /* It would parse as an empty message, but is far more often the output of a command that failed. */
    if (bytes->size == 0)
        return qd_invalid(cli->error, "%s is empty", qd_input_name(path));
    if (bytes->size > QD_MAX_MESSAGE_BYTES)
        return qd_fail(cli->error, QD_TOO_LARGE,
                       "%s has more than %d bytes, the most that a message may have", qd_input_name(path),
                       QD_MAX_MESSAGE_BYTES);
    return QD_OK;
}

qd_code qd_input_message(qd_cli *cli, const char *path, const qd_media *media,
                         const ProtobufCMessageDescriptor *type, ProtobufCMessage **message) {
    qd_buffer bytes;
    QD_TRY(qd_input_read(cli, path, &bytes));
    QD_TRY_IN(media->read(type, bytes.data, bytes.size, cli->arena, message, cli->error), cli->error, "%s",
              qd_input_name(path));
    return QD_OK;
}

qd_code qd_input_tensors(qd_cli *cli, const char *path, qd_tensors *tensors) {
    FILE *stream;
    QD_TRY(open_stream(cli, path, &stream));
    qd_file_layout layout;
    size_t size;
    QD_TRY_IN(qd_safetensors_load_header(stream, cli->arena, &layout, &size, cli->error), cli->error, "%s",
              path);
    *tensors = layout.tensors;
    return QD_OK;
}
