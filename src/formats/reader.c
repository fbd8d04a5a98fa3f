/* The limits and the errors that all readers share. */
#include "formats/fields.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistr.h>

qd_code qd_reader_open(qd_reader *reader, size_t size) {
    if (size > QD_MAX_MESSAGE_BYTES)
        return qd_fail(reader->error, QD_TOO_LARGE, "the message has %zu bytes; the most is %d", size,
                       QD_MAX_MESSAGE_BYTES);
    return QD_OK;
}

qd_code qd_reader_open_text(qd_reader *reader, const char **text, size_t *size) {
    QD_TRY(qd_reader_open(reader, *size));
    const char *start = *size ? *text : "";
    const size_t mark = *size >= 3 && memcmp(start, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (*size >= 2 &&
        (!memcmp(start, "\xff\xfe", 2) || !memcmp(start, "\xfe\xff", 2) || !start[0] != !start[1]))
        return qd_invalid(reader->error, "the text looks like UTF-16, which Windows PowerShell's > writes; "
                                         "save it as UTF-8");
    reader->text = *text = start + mark;
    *size -= mark;
    return QD_OK;
}

qd_code qd_reader_count(qd_reader *reader) {
    if (++reader->parts > QD_MAX_MESSAGE_PARTS)
        return qd_fail(reader->error, QD_TOO_LARGE,
                       "the message's lists hold more than %d messages and strings", QD_MAX_MESSAGE_PARTS);
    return QD_OK;
}

static void prefix_path(qd_error *error, const qd_path *path) {
    char text[256] = "", inner[sizeof text];
    for (; path; path = path->parent) {
        char index[24] = "";
        if (path->element)
            snprintf(index, sizeof index, "[%zu]", path->element - 1);
        memcpy(inner, text, sizeof text);
        snprintf(text, sizeof text, "%s%.40s%s%.190s", path->parent ? "." : "", path->field->name, index,
                 inner);
    }
    qd_error_prefix(error, "%s", text);
}

/* Columns count characters, as editors do. */
static void prefix_place(qd_error *error, const char *text, const char *at) {
    size_t line = 1, column = 1;
    for (const char *newline; (newline = memchr(text, '\n', (size_t)(at - text))); text = newline + 1)
        line++;
    for (; text < at; text++)
        column += (*text & 0xc0) != 0x80;
    qd_error_prefix(error, "line %zu, column %zu", line, column);
}

void qd_reader_explain(const qd_reader *reader, const char *at, const qd_path *path, const char *format,
                       ...) {
    char cause[sizeof reader->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    qd_error_set(reader->error, QD_INVALID_ARGUMENT, "%s", cause);
    if (path)
        prefix_path(reader->error, path);
    if (at)
        prefix_place(reader->error, reader->text, at);
}

qd_excerpt_text qd_excerpt(const char *text, size_t length) {
    qd_excerpt_text excerpt = {""};
    size_t used = 0, at = 0;
    while (at < length && used < sizeof excerpt.text - sizeof "\\xff...") {
        const int size =
            (unsigned char)text[at] < ' ' ? -1 : u8_mblen((const uint8_t *)text + at, length - at);
        if (size > 0)
            memcpy(excerpt.text + used, text + at, (size_t)size);
        else
            snprintf(excerpt.text + used, sizeof "\\xff", "\\x%02x", (unsigned char)text[at]);
        used += size > 0 ? (size_t)size : 4;
        at += size > 0 ? (size_t)size : 1;
    }
    if (at < length)
        memcpy(excerpt.text + used, "...", sizeof "...");
    return excerpt;
}

void qd_explain_unknown(const qd_reader *reader, const char *at, const qd_path *path,
                        const ProtobufCMessageDescriptor *type, const char *name, size_t length) {
    char known[512] = "none";
    size_t used = 0;
    for (unsigned index = 0; index < type->n_fields && used < sizeof known; index++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", index ? ", " : "",
                                 type->fields[index].name);
    qd_reader_explain(reader, at, path, "unknown field \"%s\"; %s has %s", qd_excerpt(name, length).text,
                      type->short_name, known);
}

qd_code qd_check_string(const qd_reader *reader, const char *at, const qd_path *path, const char *text,
                        size_t length) {
    if (u8_check((const uint8_t *)text, length))
        return qd_refuse(reader, at, path, "\"%s\" is not UTF-8", qd_excerpt(text, length).text);
    if (memchr(text, '\0', length))
        return qd_refuse(reader, at, path, "\"%s\" holds a NUL, which no string may",
                         qd_excerpt(text, length).text);
    return QD_OK;
}
