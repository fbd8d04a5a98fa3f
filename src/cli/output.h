/* A file or folder that appears whole or not at all. It is written under a temporary name beside its own,
 * which is removed when the arena closes or a signal ends the program. One may be open at a time. */
#pragma once

#include "cli/cli.h"

#include <stdio.h>

typedef enum {
    QD_REPLACE,     /* an existing file is replaced, and keeps its permissions */
    QD_NEW_PRIVATE, /* an existing file is an error, and only the user may read the new one */
} qd_output_kind;

typedef struct {
    const char *path, *directory;
    char *temporary;
    qd_output_kind kind;
    bool is_folder;
    FILE *stream; /* of the file, or of the last one that was added to the folder */
} qd_output;

qd_code qd_output_open(qd_cli *cli, const char *path, qd_output_kind kind, qd_output **output);

/* An existing folder is an error, unless it is empty. */
qd_code qd_output_open_folder(qd_cli *cli, const char *path, qd_output **output);

/* Makes a file or a subfolder in the folder. */
qd_code qd_output_add(qd_cli *cli, qd_output *output, const char *name, bool is_folder);

qd_code qd_output_write(qd_cli *cli, qd_output *output, const void *bytes, size_t size);

/* Syncs it and gives it its name. */
qd_code qd_output_commit(qd_cli *cli, qd_output *output);

/* Writes a whole file to --output, or else to standard output, unless it is binary and that is a terminal. */
qd_code qd_output_bytes(qd_cli *cli, const void *bytes, size_t size, bool is_binary);
