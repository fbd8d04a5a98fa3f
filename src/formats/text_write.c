/* Messages to protobuf's text format, one field on each line. */
#include "formats/fields.h"

static void write_quoted(const char *text, size_t length, bool is_utf8, qd_buffer *output) {
    qd_buffer_text(output, "\"");
    for (size_t at = 0; at < length; at++) {
        const unsigned char byte = (unsigned char)text[at];
        if (byte == '"' || byte == '\\')
            qd_buffer_text(output, "\\");
        if (byte < ' ' || byte == 0x7f || (byte > 0x7f && !is_utf8))
            qd_buffer_add(output, (uint8_t[]){'\\', '0' + byte / 64, '0' + byte / 8 % 8, '0' + byte % 8}, 4);
        else
            qd_buffer_add(output, &byte, 1);
    }
    qd_buffer_text(output, "\"");
}

static void write_scalar(const qd_field *field, const void *value, qd_buffer *output) {
    static const char *const non_finite[] = {"nan", "inf", "-inf"};
    const ProtobufCBinaryData *bytes = value;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        write_quoted(*(char *const *)value, strlen(*(char *const *)value), true, output);
    else if (field->type == PROTOBUF_C_TYPE_BYTES)
        write_quoted((const char *)bytes->data, bytes->len, false, output);
    else
        qd_number_write(field, value, non_finite, output);
}

static void start_line(int depth, const char *text, qd_buffer *output) {
    for (; depth; depth--)
        qd_buffer_text(output, "  ");
    qd_buffer_text(output, text);
}

static void write_scalars(const qd_field *field, qd_values values, int depth, qd_buffer *output) {
    start_line(depth, field->name, output);
    qd_buffer_text(output, qd_is_list(field) ? ": [" : ": ");
    for (size_t index = 0; index < values.count; index++) {
        qd_buffer_text(output, index ? ", " : "");
        write_scalar(field, values.first + index * values.size, output);
    }
    qd_buffer_text(output, qd_is_list(field) ? "]\n" : "\n");
}

static void write_fields(const ProtobufCMessage *message, int depth, qd_buffer *output) {
    for (unsigned index = 0; index < message->descriptor->n_fields; index++) {
        const qd_field *field = &message->descriptor->fields[index];
        if (!qd_field_is_set(message, field))
            continue;
        const qd_values values = qd_field_values(message, field);
        if (field->type != PROTOBUF_C_TYPE_MESSAGE) {
            write_scalars(field, values, depth, output);
            continue;
        }
        for (size_t element = 0; element < values.count; element++) {
            start_line(depth, field->name, output);
            qd_buffer_text(output, " {\n");
            write_fields(((ProtobufCMessage **)values.first)[element], depth + 1, output);
            start_line(depth, "}\n", output);
        }
    }
}

void qd_text_write(const ProtobufCMessage *message, qd_buffer *output) {
    write_fields(message, 0, output);
}
