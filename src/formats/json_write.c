/* Messages to JSON. */
#include "formats/fields.h"
#include "formats/json.h"
#include "formats/number.h"
#include "quantd/v1/tensors.pb-c.h"

#include <math.h>
#include <nettle/base64.h>
#include <quantd/types.h>
#include <unistr.h>

constexpr int SCANNED_AT_ONCE = 16;

static const char *const non_finite[] = {"\"NaN\"", "\"Infinity\"", "\"-Infinity\""};

static bool is_plain(unsigned char character) {
    return (character >= ' ') & (character < 0x80) & (character != '"') & (character != '\\');
}

/* Writes one character that is not plain, and gives the bytes that it took. */
static size_t write_special(qd_buffer *output, const char *text, size_t length) {
    const unsigned char first = (unsigned char)*text;
    const int size = first < 0x80 ? 0 : u8_mblen((const uint8_t *)text, length);
    if (size > 0)
        qd_buffer_add(output, text, (size_t)size);
    else if (size < 0)
        qd_buffer_text(output, "\xef\xbf\xbd");
    else if (first >= ' ' || first == '\n')
        qd_buffer_add(output, (char[]){'\\', (char)(first == '\n' ? 'n' : first)}, 2);
    else
        qd_buffer_printf(output, "\\u%04x", first);
    return size > 0 ? (size_t)size : 1;
}

/* With no early exit, so that the compiler vectorises it. */
static bool are_plain(const char *characters) {
    unsigned char special = 0;
#pragma GCC unroll 1
    for (int at = 0; at < SCANNED_AT_ONCE; at++)
        special |= !is_plain((unsigned char)characters[at]);
    return !special;
}

void qd_json_string(qd_buffer *output, const char *text, size_t length) {
    qd_buffer_text(output, "\"");
    for (size_t at = 0; at < length;) {
        const size_t start = at;
        while (at + SCANNED_AT_ONCE <= length && are_plain(text + at))
            at += SCANNED_AT_ONCE;
        if (length >= SCANNED_AT_ONCE && at + SCANNED_AT_ONCE > length &&
            are_plain(text + length - SCANNED_AT_ONCE))
            at = length;
        while (at < length && is_plain((unsigned char)text[at]))
            at++;
        qd_buffer_add(output, text + start, at - start);
        if (at < length)
            at += write_special(output, text + at, length - at);
    }
    qd_buffer_text(output, "\"");
}

static void write_base64(const ProtobufCBinaryData *bytes, qd_buffer *output) {
    const size_t length = BASE64_ENCODE_RAW_LENGTH(bytes->len);
    char *room = qd_buffer_room(output, length + 1024); /* so that the fields after it rarely move it */
    if (!room)
        return;
    room[0] = room[length + 1] = '"';
    if (length)
        base64_encode_raw(room + 1, bytes->len, bytes->data);
    output->size += length + 2;
}

static void write_value(const qd_field *field, const void *value, qd_buffer *output) {
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        qd_json_write(*(ProtobufCMessage *const *)value, output);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        const char *text = *(char *const *)value;
        qd_json_string(output, text, text ? strlen(text) : 0);
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        write_base64(value, output);
    } else {
        qd_number_write(field, value, non_finite, output);
    }
}

/* A tensor's values are doubles on the wire, but people expect them as their dtype has them. */
static void write_tensor_values(const Quantd__V1__Tensor *tensor, const qd_field *field, qd_buffer *output) {
    qd_dtype dtype;
    qd_error ignored;
    if (!tensor->dtype || qd_dtype_parse(tensor->dtype, &dtype, &ignored) != QD_OK)
        dtype = QD_F64;
    const bool is_integer = !qd_traits(dtype)->is_float;
    for (size_t index = 0; index < tensor->n_values; index++) {
        const double value = tensor->values[index];
        char *room = qd_buffer_room(output, 1 + QD_NUMBER_ROOM);
        if (!room)
            return;
        *room = ',';
        room += index > 0;
        if (is_integer && fabs(value) < 0x1p63 && (double)(int64_t)value == value) {
            output->size = (size_t)(qd_integer_write(room, (int64_t)value) - output->data);
        } else if (!is_integer && dtype != QD_F64 && isfinite(value) && (float)value == value) {
            output->size = (size_t)(qd_float_write(room, (float)value) - output->data);
        } else {
            output->size += index > 0;
            qd_number_write(field, &value, non_finite, output);
        }
    }
}

static void write_list(const ProtobufCMessage *message, const qd_field *field, qd_values values,
                       qd_buffer *output) {
    qd_buffer_text(output, "[");
    if (message->descriptor == &quantd__v1__tensor__descriptor &&
        field->offset == offsetof(Quantd__V1__Tensor, values)) {
        write_tensor_values((const Quantd__V1__Tensor *)message, field, output);
    } else {
        for (size_t index = 0; index < values.count; index++) {
            if (index)
                qd_buffer_text(output, ",");
            write_value(field, values.first + index * values.size, output);
        }
    }
    qd_buffer_text(output, "]");
}

void qd_json_write(const ProtobufCMessage *message, qd_buffer *output) {
    char separator = '{';
    for (unsigned index = 0; index < message->descriptor->n_fields; index++) {
        const qd_field *field = &message->descriptor->fields[index];
        const qd_values values = qd_field_values(message, field);
        if (!values.count && !qd_is_list(field))
            continue;
        qd_buffer_add(output, (char[]){separator, '"'}, 2);
        qd_buffer_text(output, field->name);
        qd_buffer_text(output, "\":");
        separator = ',';
        if (qd_is_list(field))
            write_list(message, field, values, output);
        else
            write_value(field, values.first, output);
    }
    qd_buffer_text(output, separator == '{' ? "{}" : "}");
}
