/* Messages from the wire. Before protobuf-c unpacks them, one scan mends where it differs from protobuf: it
 * copies the input with its strings checked, unknown fields dropped, the pieces of each singular message
 * joined, and each `bytes` replaced by where it lies in the input. */
#include "formats/binary.h"

constexpr int LENGTH_BYTES = 5; /* a padded length, written before it is known */

typedef struct {
    const uint8_t *at, *end;
} span;

typedef struct {
    uint32_t number, wire_type;
    span value;
} record;

static size_t size_of(span bytes) {
    return (size_t)(bytes.end - bytes.at);
}

static bool take_varint(span *input, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 7 * LONGEST_VARINT && input->at < input->end; shift += 7) {
        *value |= (uint64_t)(*input->at & 0x7f) << shift;
        if (*input->at++ < 0x80)
            return true;
    }
    return false;
}

static bool take_record(span *input, int depth, record *taken);

static bool skip_group(span *input, int depth, uint32_t number) {
    record inner;
    while (depth < QD_MAX_NESTING && take_record(input, depth + 1, &inner))
        if (inner.wire_type == GROUP_END)
            return inner.number == number;
    return false;
}

static bool take_record(span *input, int depth, record *taken) {
    uint64_t tag, size = 0;
    if (!take_varint(input, &tag) || tag >> 3 == 0 || tag > UINT32_MAX)
        return false;
    *taken = (record){(uint32_t)tag >> 3, tag & 7, {input->at, input->at}};
    switch (taken->wire_type) {
    case VARINT: {
        const bool is_whole = take_varint(input, &size);
        taken->value.end = input->at;
        return is_whole;
    }
    case GROUP_START:
        return skip_group(input, depth, taken->number);
    case GROUP_END:
        return depth > 0;
    case FIXED32:
    case FIXED64:
        size = taken->wire_type == FIXED32 ? 4 : 8;
        break;
    default:
        if (taken->wire_type != DELIMITED || !take_varint(input, &size))
            return false;
    }
    if (size > size_of(*input))
        return false;
    taken->value = (span){input->at, input->at + size};
    input->at += size;
    return true;
}

typedef struct {
    qd_reader reader;
    qd_buffer clean;
    bool has_bytes;
} scan;

/* What the scan knows of one field of the message that it is in. */
typedef struct {
    size_t count;
    span held; /* a singular message, kept back in case more of it follows */
    qd_buffer joined;
} field_state;

static qd_code scan_message(scan *state, const ProtobufCMessageDescriptor *type, const qd_path *path,
                            span input);

static qd_code malformed(const scan *state, const qd_path *path, const ProtobufCMessageDescriptor *type) {
    return qd_refuse(&state->reader, nullptr, path, "the bytes are cut short or are not a binary %s",
                     type->name);
}

static qd_code scan_inner(scan *state, const qd_path *path, span input) {
    put_varint(&state->clean, path->field->id << 3 | DELIMITED);
    qd_buffer_add(&state->clean, (char[LENGTH_BYTES]){}, LENGTH_BYTES);
    const size_t start = state->clean.size;
    QD_TRY(scan_message(state, path->field->descriptor, path, input));
    QD_TRY(qd_buffer_finish(&state->clean, state->reader.error));
    size_t size = state->clean.size - start;
    for (size_t left = LENGTH_BYTES; left; left--, size >>= 7)
        state->clean.data[start - left] = (char)((size & 0x7f) | (left > 1 ? 0x80 : 0));
    return QD_OK;
}

static bool has_whole_records(span input) {
    record taken;
    while (input.at < input.end)
        if (!take_record(&input, 0, &taken))
            return false;
    return true;
}

/* Protobuf merges messages by joining their bytes. protobuf-c's own merge loses zeros and oneofs. */
static qd_code hold(scan *state, const qd_path *path, field_state *field, span piece) {
    if (!field->held.at) {
        *field = (field_state){.held = piece, .joined.arena = state->reader.arena};
        return QD_OK;
    }
    const bool is_second = !field->joined.data;
    if (!has_whole_records(piece) || (is_second && !has_whole_records(field->held)))
        return malformed(state, path, path->field->descriptor);
    if (is_second)
        qd_buffer_add(&field->joined, field->held.at, size_of(field->held));
    qd_buffer_add(&field->joined, piece.at, size_of(piece));
    QD_TRY(qd_buffer_finish(&field->joined, state->reader.error));
    field->held.at = (const uint8_t *)field->joined.data;
    field->held.end = field->held.at + field->joined.size;
    return QD_OK;
}

/* Writes the messages held back: all, or those that `rival` is about to put out of their oneof. */
static qd_code release(scan *state, const ProtobufCMessageDescriptor *type, const qd_path *parent,
                       field_state *fields, const qd_field *rival) {
    for (unsigned index = 0; index < type->n_fields; index++) {
        const qd_field *field = &type->fields[index];
        if (!fields[index].held.at ||
            (rival && (field == rival || field->quantifier_offset != rival->quantifier_offset)))
            continue;
        QD_TRY(scan_inner(state, &(qd_path){parent, field, 0}, fields[index].held));
        fields[index].held.at = nullptr;
    }
    return QD_OK;
}

static qd_code scan_value(scan *state, qd_path *path, field_state *seen, const record *taken) {
    const qd_field *field = path->field;
    const size_t size = size_of(taken->value);
    if (qd_is_list(field) && wire_type_of(field) == DELIMITED) {
        QD_TRY(qd_reader_count(&state->reader));
        path->element = ++seen->count;
    }
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return qd_is_list(field) ? scan_inner(state, path, taken->value)
                                 : hold(state, path, seen, taken->value);
    if (field->type == PROTOBUF_C_TYPE_BYTES) {
        const ProtobufCBinaryData place = {size, (uint8_t *)taken->value.at};
        put_record(&state->clean, field, DELIMITED, &place, sizeof place);
        state->has_bytes = true;
        return QD_OK;
    }
    if (field->type == PROTOBUF_C_TYPE_STRING)
        QD_TRY(qd_check_string(&state->reader, nullptr, path, (const char *)taken->value.at, size));
    put_record(&state->clean, field, taken->wire_type, taken->value.at, size);
    return QD_OK;
}

static qd_code scan_message(scan *state, const ProtobufCMessageDescriptor *type, const qd_path *path,
                            span input) {
    field_state fields[QD_MAX_FIELDS];
    memset(fields, 0, type->n_fields * sizeof *fields);
    while (input.at < input.end) {
        record taken;
        if (!take_record(&input, 0, &taken))
            return malformed(state, path, type);
        const qd_field *field = protobuf_c_message_descriptor_get_field(type, taken.number);
        /* To protobuf, a known number with another wire type is an unknown field too. */
        if (!field ||
            (taken.wire_type != wire_type_of(field) && !(qd_is_list(field) && taken.wire_type == DELIMITED)))
            continue;
        if (qd_in_oneof(field))
            QD_TRY(release(state, type, path, fields, field));
        QD_TRY(scan_value(state, &(qd_path){path, field, 0}, &fields[field - type->fields], &taken));
    }
    return release(state, type, path, fields, nullptr);
}

static void point_bytes_at_input(ProtobufCMessage *message) {
    for (unsigned index = 0; index < message->descriptor->n_fields; index++) {
        const qd_field *field = &message->descriptor->fields[index];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE && field->type != PROTOBUF_C_TYPE_BYTES)
            continue;
        const qd_values values = qd_field_values(message, field);
        for (size_t element = 0; element < values.count; element++) {
            void *value = values.first + element * values.size;
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                point_bytes_at_input(*(ProtobufCMessage **)value);
            else if (((ProtobufCBinaryData *)value)->len)
                memcpy(value, ((ProtobufCBinaryData *)value)->data, sizeof(ProtobufCBinaryData));
        }
    }
}

typedef struct {
    qd_arena *arena;
    bool failed;
} lender;

static void *lend(void *data, size_t size) {
    lender *from = data;
    void *memory = qd_alloc(from->arena, size);
    from->failed |= !memory;
    return memory;
}

static void keep(void *, void *) {
}

qd_code qd_binary_read(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size,
                       qd_arena *arena, ProtobufCMessage **message, qd_error *error) {
    scan state = {.reader = {.arena = arena, .error = error}, .clean.arena = arena};
    QD_TRY(qd_reader_open(&state.reader, size));
    if (size)
        QD_TRY(scan_message(&state, type, nullptr, (span){bytes, (const uint8_t *)bytes + size}));
    QD_TRY(qd_buffer_finish(&state.clean, error));
    lender from = {.arena = arena};
    ProtobufCAllocator allocator = {lend, keep, &from};
    *message = protobuf_c_message_unpack(type, &allocator, state.clean.size, (uint8_t *)state.clean.data);
    qd_buffer_release(&state.clean);
    if (!*message)
        return from.failed ? qd_no_room(arena, error) : malformed(&state, nullptr, type);
    if (state.has_bytes)
        point_bytes_at_input(*message);
    return QD_OK;
}
