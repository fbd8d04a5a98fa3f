/* The records of protobuf's wire format, for its reader and its writer. */
#pragma once

#include "formats/fields.h"

enum {
    VARINT,
    FIXED64,
    DELIMITED,
    GROUP_START,
    GROUP_END,
    FIXED32
};

constexpr int LONGEST_VARINT = 10;

static inline void put_varint(qd_buffer *output, uint64_t value) {
    char *room = qd_buffer_room(output, LONGEST_VARINT);
    for (bool more = room; more; value >>= 7, output->size++) {
        more = value >= 0x80;
        *room++ = (char)((value & 0x7f) | (more ? 0x80 : 0));
    }
}

static inline void put_record(qd_buffer *output, const qd_field *field, uint32_t wire_type, const void *value,
                              size_t size) {
    put_varint(output, field->id << 3 | wire_type);
    if (wire_type == DELIMITED)
        put_varint(output, size);
    qd_buffer_add(output, value, size);
}

static inline uint32_t wire_type_of(const qd_field *field) {
    if (qd_is_real(field))
        return field->type == PROTOBUF_C_TYPE_FLOAT ? FIXED32 : FIXED64;
    return qd_is_integer(field) || field->type == PROTOBUF_C_TYPE_BOOL ? VARINT : DELIMITED;
}
