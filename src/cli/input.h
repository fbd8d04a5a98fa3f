/* The files that commands read, and their formats. Files are closed with the arena. */
#pragma once

#include "cli/cli.h"
#include "formats/media.h"

#include <stdio.h>

/* "standard input" for "-". */
const char *qd_input_name(const char *path);

/* Whether both exist and are one file, by whatever links. */
bool qd_same_file(const char *left, const char *right);

/* Opens a regular file. */
qd_code qd_input_open(qd_cli *cli, const char *path, FILE **stream, int64_t *size);

/* Reads a whole file, or for "-" standard input, and refuses an empty one. A NUL follows the bytes. */
qd_code qd_input_read(qd_cli *cli, const char *path, qd_buffer *bytes);

qd_code qd_input_message(qd_cli *cli, const char *path, const qd_media *media,
                         const ProtobufCMessageDescriptor *type, ProtobufCMessage **message);

/* The tensors of a safetensors file, without their elements. */
qd_code qd_input_tensors(qd_cli *cli, const char *path, qd_tensors *tensors);

/* By its extension, or null. `path` may be null. */
const qd_media *qd_document_format_of(const char *path);

/* A document's format: by --format, else by the extension of `path`, and JSON if that is null or "-". */
qd_code qd_document_format(qd_cli *cli, const char *path, const qd_media **media);

/* The same for a command whose --format means something else. */
qd_code qd_document_format_by_name(qd_cli *cli, const char *path, const qd_media **media);

/* The format of a file of tensors, by its extension. */
qd_code qd_tensors_format(qd_cli *cli, const char *path, const qd_media **media);
