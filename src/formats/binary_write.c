/* Messages to the wire. protobuf-c packs all but -0.0. */
#include "formats/binary.h"

#include <math.h>

static void pack(const ProtobufCMessage *message, qd_buffer *output) {
    char *room = qd_buffer_room(output, protobuf_c_message_get_packed_size(message));
    if (room)
        output->size += protobuf_c_message_pack(message, (uint8_t *)room);
}

/* protobuf-c takes -0.0 for a default and leaves it out. */
static bool is_negative_zero(const ProtobufCMessage *message, const qd_field *field) {
    if (!qd_is_real(field) || qd_is_list(field) || qd_in_oneof(field))
        return false;
    const void *value = qd_field_at(message, field);
    const double real = field->type == PROTOBUF_C_TYPE_FLOAT ? *(const float *)value : *(const double *)value;
    return real == 0 && signbit(real);
}

static bool holds_negative_zero(const ProtobufCMessage *message) {
    for (unsigned index = 0; index < message->descriptor->n_fields; index++) {
        const qd_field *field = &message->descriptor->fields[index];
        if (is_negative_zero(message, field))
            return true;
        const qd_values values =
            field->type == PROTOBUF_C_TYPE_MESSAGE ? qd_field_values(message, field) : (qd_values){};
        for (size_t element = 0; element < values.count; element++)
            if (holds_negative_zero(((ProtobufCMessage **)values.first)[element]))
                return true;
    }
    return false;
}

/* Has protobuf-c pack one field, as the only one of a copy of its message. */
static void pack_field(const ProtobufCMessage *message, const qd_field *field, qd_buffer *output) {
    ProtobufCMessageDescriptor narrow = *message->descriptor;
    narrow.fields = field;
    narrow.n_fields = 1;
    ProtobufCMessage copy[1 + QD_MAX_FIELDS]; /* no field is larger than a message's head */
    memcpy(copy, message, narrow.sizeof_message);
    copy->descriptor = &narrow;
    pack(copy, output);
}

/* The length is not known before the message is written, so it is moved in front afterwards. */
static void write_inner(const ProtobufCMessage *message, const qd_field *field, qd_buffer *output) {
    put_varint(output, field->id << 3 | DELIMITED);
    const size_t start = output->size;
    qd_binary_write(message, output);
    const size_t size = output->size - start;
    put_varint(output, size);
    if (output->failed)
        return;
    char length[LONGEST_VARINT], *first = output->data + start;
    const size_t length_size = output->size - start - size;
    memcpy(length, first + size, length_size);
    memmove(first + length_size, first, size);
    memcpy(first, length, length_size);
}

void qd_binary_write(const ProtobufCMessage *message, qd_buffer *output) {
    if (!holds_negative_zero(message)) {
        pack(message, output);
        return;
    }
    for (unsigned index = 0; index < message->descriptor->n_fields; index++) {
        const qd_field *field = &message->descriptor->fields[index];
        const qd_values values = qd_field_values(message, field);
        if (is_negative_zero(message, field))
            put_record(output, field, wire_type_of(field), values.first, values.size);
        else if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            for (size_t element = 0; element < values.count; element++)
                write_inner(((ProtobufCMessage **)values.first)[element], field, output);
        else if (qd_field_is_set(message, field))
            pack_field(message, field, output);
    }
}
