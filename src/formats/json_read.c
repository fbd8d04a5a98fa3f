/* Messages from JSON, by proto3's mapping. */
#include "formats/json_outline.h"
#include "formats/number.h"

#include <math.h>
#include <strings.h>

static size_t length_of(qd_json_span text) {
    return (size_t)(text.end - text.at);
}

static qd_code mismatch(const qd_reader *reader, const char *at, const qd_path *path, const char *found) {
    if (qd_is_list(path->field) && !path->element)
        return qd_refuse(reader, at, path, "expected a list in [ ], not %s", found);
    return qd_refuse(reader, at, path, "expected %s, not %s", qd_field_wants(path->field), found);
}

static qd_code read_string(qd_reader *reader, const char *at, const qd_path *path, qd_json_span text,
                           void *slot) {
    const ProtobufCType type = path->field->type;
    if (type == PROTOBUF_C_TYPE_BOOL || type == PROTOBUF_C_TYPE_MESSAGE ||
        (qd_is_list(path->field) && !path->element)) {
        char quoted[sizeof(qd_excerpt_text) + 16];
        snprintf(quoted, sizeof quoted, "the string \"%s\"", qd_excerpt(text.at, length_of(text)).text);
        return mismatch(reader, at, path, quoted);
    }
    return qd_scalar_read(reader, at, path, text.at, length_of(text), slot);
}

/* Memory for one object or string, given back once that is read. Most fit on the stack. */
typedef struct {
    alignas(16) char bytes[8192];
} stack_space;

static qd_arena scratch_arena(const qd_reader *reader, stack_space *space) {
    qd_arena scratch = qd_scratch_of(reader->arena);
    scratch.next = space->bytes;
    scratch.end = space->bytes + sizeof space->bytes;
    return scratch;
}

static qd_code read_quoted(qd_reader *reader, const qd_path *path, qd_json_span piece, void *slot) {
    stack_space space;
    qd_arena scratch = scratch_arena(reader, &space);
    qd_json_span text;
    qd_code code = qd_json_unquote(reader, piece, &scratch, &text);
    if (code == QD_OK)
        code = read_string(reader, piece.at, path, text, slot);
    qd_arena_close(&scratch);
    return code;
}

static qd_code read_piece(qd_reader *reader, const qd_path *path, qd_json_span piece, void *slot) {
    const qd_field *field = path->field;
    if (*piece.at == '"')
        return read_quoted(reader, path, piece, slot);
    if (*piece.at == '[')
        return mismatch(reader, piece.at, path, path->element ? "a list; write one flat list" : "a list");
    const qd_json_span unsigned_word = {piece.at + (*piece.at == '-'), piece.end};
    if (length_of(unsigned_word) >= 3 &&
        (!strncasecmp(unsigned_word.at, "nan", 3) || !strncasecmp(unsigned_word.at, "inf", 3)) &&
        qd_is_real(field))
        return qd_refuse(reader, piece.at, path,
                         "JSON has no bare %s; write \"NaN\", \"Infinity\" or \"-Infinity\", in quotes",
                         qd_excerpt(piece.at, length_of(piece)).text);
    const bool fits = field->type == PROTOBUF_C_TYPE_BOOL
                          ? qd_is_word(piece.at, length_of(piece), "true") ||
                                qd_is_word(piece.at, length_of(piece), "false")
                          : qd_is_real(field) || qd_is_integer(field);
    if (!fits || (qd_is_list(field) && !path->element))
        return mismatch(reader, piece.at, path, qd_excerpt(piece.at, length_of(piece)).text);
    return qd_scalar_read(reader, piece.at, path, piece.at, length_of(piece), slot);
}

static qd_code read_object(qd_reader *reader, const qd_path *path, const ProtobufCMessageDescriptor *type,
                           qd_json_span *input, ProtobufCMessage **message);

static qd_code read_element(qd_reader *reader, const qd_path *path, qd_json_span *list, void *slot) {
    if (*list->at == '{')
        return path->field->type == PROTOBUF_C_TYPE_MESSAGE
                   ? read_object(reader, path, path->field->descriptor, list, slot)
                   : mismatch(reader, list->at, path, "an object");
    qd_json_span piece;
    QD_TRY(qd_json_take_piece(reader, list, &piece));
    return read_piece(reader, path, piece, slot);
}

/* The plain loop that tensors and scales take. It leaves the last element, and any that is not a plain
 * number. */
static size_t read_plain_numbers(const qd_field *field, qd_json_span *list, void *values, size_t index) {
    for (const char *stop;; index++) {
        if (field->type == PROTOBUF_C_TYPE_DOUBLE) {
            double *value = (double *)values + index;
            stop = qd_double_read(list->at, list->end, value);
            if (!stop || isinf(*value))
                return index;
        } else {
            stop = qd_integer_read(list->at, list->end, (int64_t *)values + index);
        }
        if (!stop || *stop != ',')
            return index;
        list->at = qd_json_skip_space(stop + 1, list->end);
    }
}

static size_t count_commas(qd_json_span text) {
    enum {
        RUN = 224
    }; /* counted in a byte, which the compiler does many at a time */
    size_t count = 0;
    while (text.at < text.end) {
        const char *stop = text.at + QD_MIN(length_of(text), RUN);
        uint8_t in_run = 0;
        for (; text.at < stop; text.at++)
            in_run += *text.at == ',';
        count += in_run;
    }
    return count;
}

/* `list` ends with its bracket, so there is always a character to look at. */
static qd_code read_list(qd_reader *reader, qd_path *path, ProtobufCMessage *message, qd_json_span list) {
    const qd_field *field = path->field;
    list.at = qd_json_skip_space(list.at + 1, list.end);
    if (*list.at == ']')
        return QD_OK;
    size_t *count = qd_field_quantifier(message, field);
    int64_t *numbers = nullptr;
    if (field->type == PROTOBUF_C_TYPE_DOUBLE || field->type == PROTOBUF_C_TYPE_INT64) {
        *(void **)qd_field_at(message, field) = numbers =
            qd_alloc(reader->arena, (count_commas(list) + 1) * sizeof *numbers);
        if (!numbers)
            return qd_no_room(reader->arena, reader->error);
    }
    for (;;) {
        void *slot;
        if (numbers) {
            path->element = *count = read_plain_numbers(field, &list, numbers, *count) + 1;
            slot = &numbers[*count - 1];
        } else {
            QD_TRY(qd_field_slot(reader, list.at, path, message, &slot));
        }
        QD_TRY(read_element(reader, path, &list, slot));
        list.at = qd_json_skip_space(list.at, list.end);
        if (list.at == list.end - 1)
            return QD_OK;
        if (list.at == list.end || *list.at != ',')
            return qd_json_unexpected(reader, list, ", or ]");
        list.at = qd_json_skip_space(list.at + 1, list.end);
    }
}

static qd_code read_members(qd_reader *reader, const qd_path *parent, const ProtobufCMessageDescriptor *type,
                            qd_json_outline outline, ProtobufCMessage **message);

static qd_code read_member(qd_reader *reader, qd_path *path, ProtobufCMessage *message, json_t *value,
                           const qd_json_piece *pieces) {
    const qd_field *field = path->field;
    const qd_json_span *piece = json_is_integer(value) ? &pieces[json_integer_value(value)].text : nullptr;
    if (piece && qd_is_word(piece->at, length_of(*piece), "null"))
        return QD_OK;
    if (piece && *piece->at == '[' && qd_is_list(field))
        return read_list(reader, path, message, *piece);
    void *slot = nullptr;
    if (!qd_is_list(field))
        QD_TRY(qd_field_slot(reader, nullptr, path, message, &slot));
    if (piece)
        return read_piece(reader, path, *piece, slot);
    if (json_is_string(value)) {
        const char *text = json_string_value(value);
        return read_string(reader, nullptr, path, (qd_json_span){text, text + json_string_length(value)},
                           slot);
    }
    if (field->type != PROTOBUF_C_TYPE_MESSAGE || !slot)
        return mismatch(reader, nullptr, path, "an object");
    return read_members(reader, path, field->descriptor, (qd_json_outline){value, pieces}, slot);
}

static qd_code read_members(qd_reader *reader, const qd_path *parent, const ProtobufCMessageDescriptor *type,
                            qd_json_outline outline, ProtobufCMessage **message) {
    *message = qd_message_new(type, reader->arena);
    if (!*message)
        return qd_no_room(reader->arena, reader->error);
    uint64_t given = 0;
    const char *name;
    json_t *value;
    json_object_foreach(outline.object, name, value) {
        qd_path path = {parent, qd_field_find(type, name, strlen(name), true), 0};
        if (!path.field) {
            qd_explain_unknown(reader, nullptr, parent, type, name, strlen(name));
            return QD_INVALID_ARGUMENT;
        }
        const uint64_t bit = (uint64_t)1 << (path.field - type->fields);
        if (given & bit)
            return qd_refuse(reader, nullptr, &path,
                             "it is given twice, in snake_case and camelCase; give it once");
        given |= bit;
        QD_TRY(read_member(reader, &path, *message, value, outline.pieces));
    }
    return QD_OK;
}

static qd_code read_object(qd_reader *reader, const qd_path *path, const ProtobufCMessageDescriptor *type,
                           qd_json_span *input, ProtobufCMessage **message) {
    stack_space space;
    qd_arena scratch = scratch_arena(reader, &space);
    qd_json_outline outline;
    qd_code code = qd_json_take_object(reader, input, &scratch, &outline);
    if (code == QD_OK)
        code = read_members(reader, path, type, outline, message);
    qd_arena_close(&scratch);
    return code;
}

qd_code qd_json_read(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size, qd_arena *arena,
                     ProtobufCMessage **message, qd_error *error) {
    qd_reader reader = {.arena = arena, .error = error};
    const char *text = bytes;
    QD_TRY(qd_reader_open_text(&reader, &text, &size));
    qd_json_span input = {qd_json_skip_space(text, text + size), text + size};
    if (input.at == input.end || *input.at != '{')
        return qd_json_unexpected(&reader, input, "an object in { }");
    QD_TRY(read_object(&reader, nullptr, type, &input, message));
    input.at = qd_json_skip_space(input.at, input.end);
    return input.at == input.end ? QD_OK : qd_json_unexpected(&reader, input, "nothing after the object");
}
