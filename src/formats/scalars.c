/* Single values to and from text. */
#include "formats/fields.h"
#include "formats/number.h"

#include <math.h>
#include <nettle/base64.h>

const char *qd_field_wants(const qd_field *field) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
        return "a whole number from -2147483648 to 2147483647";
    case PROTOBUF_C_TYPE_INT64:
        return "a whole number of at most 64 bits";
    case PROTOBUF_C_TYPE_FLOAT:
        return "a number within the range of f32, such as 0.5";
    case PROTOBUF_C_TYPE_DOUBLE:
        return "a number within the range of f64, such as 0.5";
    case PROTOBUF_C_TYPE_BOOL:
        return "true or false";
    case PROTOBUF_C_TYPE_MESSAGE:
        return "fields in braces";
    default:
        return "a string in quotes";
    }
}

bool qd_store_real(const qd_field *field, double value, void *slot) {
    if (field->type == PROTOBUF_C_TYPE_DOUBLE) {
        *(double *)slot = value;
        return true;
    }
    *(float *)slot = (float)value;
    return isfinite((float)value) || !isfinite(value);
}

bool qd_store_integer(const qd_field *field, int64_t value, void *slot) {
    if (field->type == PROTOBUF_C_TYPE_INT64) {
        *(int64_t *)slot = value;
        return true;
    }
    *(int32_t *)slot = (int32_t)value;
    return value == (int32_t)value;
}

static bool read_number(const qd_field *field, const char *text, size_t length, void *slot) {
    const char *end = text + length;
    int64_t integer;
    if (qd_is_integer(field))
        return qd_integer_read(text, end, &integer) == end && qd_store_integer(field, integer, slot);
    double real;
    if (qd_double_read(text, end, &real) == end)
        return isfinite(real) && qd_store_real(field, real, slot);
    if (qd_is_word(text, length, "NaN"))
        return qd_store_real(field, NAN, slot);
    if (qd_is_word(text, length, "Infinity") || qd_is_word(text, length, "-Infinity"))
        return qd_store_real(field, *text == '-' ? -INFINITY : INFINITY, slot);
    return false;
}

/* nettle wants padding, which proto3 does not, and one alphabet or the other. */
static qd_code read_base64(qd_reader *reader, const char *at, const qd_path *path, const char *text,
                           size_t length, ProtobufCBinaryData *bytes) {
    struct base64_decode_ctx decoder;
    if (memchr(text, '-', length) || memchr(text, '_', length))
        base64url_decode_init(&decoder);
    else
        base64_decode_init(&decoder);
    bytes->data = qd_alloc(reader->arena, BASE64_DECODE_LENGTH(length));
    if (!bytes->data)
        return qd_no_room(reader->arena, reader->error);
    bool is_sound = base64_decode_update(&decoder, &bytes->len, bytes->data, length, text);
    for (int padding = 0; is_sound && !base64_decode_final(&decoder); padding++)
        is_sound = padding < 2 && base64_decode_single(&decoder, bytes->data, '=') == 0;
    return is_sound ? QD_OK
                    : qd_refuse(reader, at, path, "\"%s\" is not base64", qd_excerpt(text, length).text);
}

qd_code qd_scalar_read(qd_reader *reader, const char *at, const qd_path *path, const char *text,
                       size_t length, void *slot) {
    const qd_field *field = path->field;
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return read_base64(reader, at, path, text, length, slot);
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        QD_TRY(qd_check_string(reader, at, path, text, length));
        *(char **)slot = qd_strndup(reader->arena, text, length);
        return *(char **)slot ? QD_OK : qd_no_room(reader->arena, reader->error);
    }
    if (field->type == PROTOBUF_C_TYPE_BOOL) {
        /* Python's urlencode writes True. */
        const bool is_true = qd_is_word(text, length, "true") || qd_is_word(text, length, "True") ||
                             qd_is_word(text, length, "1");
        *(protobuf_c_boolean *)slot = is_true;
        if (is_true || qd_is_word(text, length, "false") || qd_is_word(text, length, "False") ||
            qd_is_word(text, length, "0"))
            return QD_OK;
    } else if (read_number(field, text, length, slot)) {
        return QD_OK;
    }
    return qd_refuse(reader, at, path, "\"%s\" is not %s", qd_excerpt(text, length).text,
                     qd_field_wants(field));
}

void qd_number_write(const qd_field *field, const void *value, const char *const non_finite[3],
                     qd_buffer *output) {
    char *room = qd_buffer_room(output, QD_NUMBER_ROOM), *end;
    if (!room)
        return;
    if (field->type == PROTOBUF_C_TYPE_BOOL) {
        end = stpcpy(room, *(const protobuf_c_boolean *)value ? "true" : "false");
    } else if (qd_is_integer(field)) {
        end = qd_integer_write(room, field->type == PROTOBUF_C_TYPE_INT32 ? *(const int32_t *)value
                                                                          : *(const int64_t *)value);
    } else {
        const bool is_float = field->type == PROTOBUF_C_TYPE_FLOAT;
        const double real = is_float ? *(const float *)value : *(const double *)value;
        if (isfinite(real))
            end = is_float ? qd_float_write(room, (float)real) : qd_double_write(room, real);
        else
            end = stpcpy(room, non_finite[isnan(real) ? 0 : real > 0 ? 1 : 2]);
    }
    output->size += (size_t)(end - room);
}
