#include "cli/print.h"

#include "formats/fields.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unictype.h>
#include <unistr.h>
#include <uniwidth.h>

/* Writes text unless `stream` is null, and gives the columns that it takes. */
static size_t show(FILE *stream, const char *text, size_t size) {
    size_t width = 0;
    const char *unwritten = text, *end = text + size;
    for (const char *at = text; at < end;) {
        ucs4_t character;
        const size_t length = (size_t)u8_mbtouc(&character, (const uint8_t *)at, (size_t)(end - at));
        const bool is_unsafe = uc_is_cntrl(character) || uc_is_property_bidi_control(character) ||
                               character == 0xfffd; /* which stands for bytes that are not UTF-8 */
        width += is_unsafe ? strlen("\\u001b") : (size_t)QD_MAX(uc_width(character, "UTF-8"), 0);
        if (stream && is_unsafe) {
            fprintf(stream, "%.*s\\u%04x", (int)(at - unwritten), unwritten, (unsigned)character);
            unwritten = at + length;
        }
        at += length;
    }
    if (stream)
        fwrite(unwritten, 1, (size_t)(end - unwritten), stream);
    return width;
}

void qd_print_lines(FILE *stream, const char *text) {
    while (*text) {
        const size_t length = strcspn(text, "\n");
        show(stream, text, length);
        fputc('\n', stream);
        text += length + (text[length] == '\n');
    }
}

qd_code qd_say(qd_cli *cli, const char *format, ...) {
    char *line;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length < 0)
        return qd_cli_no_room(cli);
    show(stdout, line, (size_t)length);
    putchar('\n');
    free(line);
    return QD_OK;
}

qd_code qd_print_json(qd_cli *cli, const void *message) {
    qd_buffer text = {.arena = cli->arena};
    qd_json_write(message, &text);
    QD_TRY(qd_buffer_finish(&text, cli->error));
    qd_print_lines(stdout, text.data);
    return QD_OK;
}

qd_label qd_size_text(size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < QD_COUNT(units); unit++)
        size /= 1024;
    qd_label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit > 0, size, units[unit]);
    return label;
}

qd_buffer *qd_table_cell(qd_table *table) {
    table->count++;
    qd_buffer_add(&table->cells, "", 1);
    return &table->cells;
}

qd_table qd_table_new(qd_cli *cli, const char *headings) {
    qd_table table = {.cells.arena = cli->arena};
    for (const char *at = headings; *at; at += strspn(at, " ")) {
        const size_t length = strcspn(at, " ");
        qd_buffer_add(qd_table_cell(&table), at, length);
        at += length;
    }
    table.columns = table.count;
    return table;
}

void qd_write_field(qd_buffer *text, const void *message, const ProtobufCFieldDescriptor *field) {
    static const char *const non_finite[] = {"nan", "inf", "-inf"};
    const qd_values values = qd_field_values(message, field);
    for (size_t index = 0; index < values.count; index++) {
        const void *value = values.first + index * values.size;
        qd_buffer_text(text, index ? "," : "");
        if (field->type == PROTOBUF_C_TYPE_STRING)
            qd_buffer_text(text, *(char *const *)value);
        else
            qd_number_write(field, value, non_finite, text);
    }
}

void qd_table_fields(qd_table *table, const void *message, const char *names) {
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    for (const char *at = names; *at; at += strspn(at, " ")) {
        const size_t length = strcspn(at, " ");
        qd_write_field(qd_table_cell(table), message, qd_field_find(type, at, length, false));
        at += length;
    }
}

qd_code qd_table_print(qd_cli *cli, qd_table *table) {
    QD_TRY(qd_buffer_finish(&table->cells, cli->error));
    size_t *widths = QD_NEW(cli->arena, size_t, table->columns);
    if (!widths)
        return qd_cli_no_room(cli);
    if (table->count == table->columns)
        return QD_OK;
    const char *cell = table->cells.data + 1;
    for (size_t index = 0; index < table->count; index++, cell += strlen(cell) + 1) {
        const size_t width = show(nullptr, cell, strlen(cell)), column = index % table->columns;
        widths[column] = QD_MAX(widths[column], width);
    }
    cell = table->cells.data + 1;
    for (size_t index = 0; index < table->count; index++, cell += strlen(cell) + 1) {
        const char *text = *cell ? cell : "-"; /* so that columns can be counted */
        const size_t width = show(stdout, text, strlen(text)), column = index % table->columns;
        if (column + 1 == table->columns)
            putchar('\n');
        else
            printf("%*s", (int)(widths[column] - width + 2), "");
    }
    return QD_OK;
}
