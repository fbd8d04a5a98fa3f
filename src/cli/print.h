/* What commands print: lines, tables and JSON. Control characters are written as \u001b, so that no name that
 * someone else chose can drive the terminal or forge a row. */
#pragma once

#include "cli/cli.h"

#include <stdio.h>

/* Keeps the text's newlines, and ends it with one. */
void qd_print_lines(FILE *stream, const char *text);

/* Prints one line on standard output. */
[[gnu::format(printf, 2, 3)]] qd_code qd_say(qd_cli *cli, const char *format, ...);

qd_code qd_print_json(qd_cli *cli, const void *message);

static inline bool qd_wants_json(const qd_cli *cli) {
    return qd_flag_value(cli, "json") != nullptr;
}

static inline const char *qd_plural(size_t count) {
    return count == 1 ? "" : "s";
}

/* "12 B", "3.4 MiB". */
qd_label qd_size_text(size_t bytes);

/* Cells are added row by row. The last one is open, and more can be appended to `cells`. */
typedef struct {
    qd_buffer cells; /* a NUL stands before each */
    size_t columns, count;
} qd_table;

/* `headings` are separated by spaces. */
qd_table qd_table_new(qd_cli *cli, const char *headings);

qd_buffer *qd_table_cell(qd_table *table);

/* Adds a cell for each of the message's fields that `names` lists, separated by spaces. */
void qd_table_fields(qd_table *table, const void *message, const char *names);

/* Appends a field that holds strings, numbers or a bool, with commas in a list. */
void qd_write_field(qd_buffer *text, const void *message, const ProtobufCFieldDescriptor *field);

/* Prints nothing if there are only headings. */
qd_code qd_table_print(qd_cli *cli, qd_table *table);
