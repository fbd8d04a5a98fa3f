/* Making messages and reaching their fields. */
#include "formats/fields.h"

void *qd_message_new(const ProtobufCMessageDescriptor *type, qd_arena *arena) {
    void *message = qd_alloc(arena, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

void *qd_messages_new(const ProtobufCMessageDescriptor *type, size_t count, qd_arena *arena) {
    void **list = qd_calloc(arena, count, sizeof *list + type->sizeof_message);
    for (size_t index = 0; list && index < count; index++) {
        list[index] = (char *)(list + count) + index * type->sizeof_message;
        protobuf_c_message_init(type, list[index]);
    }
    return list;
}

static size_t value_size(const qd_field *field) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_FLOAT:
    case PROTOBUF_C_TYPE_BOOL:
        return 4;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return 8;
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(void *);
    }
}

qd_values qd_field_values(const ProtobufCMessage *message, const qd_field *field) {
    void *place = qd_field_at(message, field);
    if (qd_is_list(field))
        return (qd_values){*(char **)place, *(size_t *)qd_field_quantifier(message, field),
                           value_size(field)};
    const bool absent =
        (qd_in_oneof(field) && *(uint32_t *)qd_field_quantifier(message, field) != field->id) ||
        (field->type == PROTOBUF_C_TYPE_MESSAGE && !*(void **)place);
    return (qd_values){place, !absent, value_size(field)};
}

bool qd_field_is_set(const ProtobufCMessage *message, const qd_field *field) {
    static const char zeros[8];
    const qd_values values = qd_field_values(message, field);
    if (qd_is_list(field) || qd_in_oneof(field))
        return values.count;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return *(char **)values.first && **(char **)values.first;
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return ((ProtobufCBinaryData *)values.first)->len;
    return memcmp(values.first, zeros, values.size) != 0;
}

static bool is_camel_case_of(const char *snake, const char *name, const char *end) {
    for (; *snake && name < end; snake++, name++)
        if (*name != (*snake == '_' ? *++snake & ~0x20 : *snake))
            return false;
    return !*snake && name == end;
}

const qd_field *qd_field_find(const ProtobufCMessageDescriptor *type, const char *name, size_t length,
                              bool camel_case) {
    for (unsigned index = 0; length && index < type->n_fields; index++) {
        const char *own = type->fields[index].name;
        if (*own == *name && ((strlen(own) == length && memcmp(own, name, length) == 0) ||
                              (camel_case && is_camel_case_of(own, name, name + length))))
            return &type->fields[index];
    }
    return nullptr;
}

/* A list's capacity is its length rounded up to a power of two. */
static qd_code append(qd_reader *reader, qd_path *path, ProtobufCMessage *message, void **slot) {
    const qd_field *field = path->field;
    if (!qd_is_real(field) && !qd_is_integer(field))
        QD_TRY(qd_reader_count(reader));
    qd_values values = qd_field_values(message, field);
    const size_t used = values.count * values.size;
    if ((values.count & (values.count - 1)) == 0) {
        char *grown = qd_alloc(reader->arena, used ? 2 * used : values.size);
        if (!grown)
            return qd_no_room(reader->arena, reader->error);
        if (used)
            memcpy(grown, values.first, used);
        qd_free(reader->arena, values.first, used);
        *(char **)qd_field_at(message, field) = values.first = grown;
    }
    path->element = *(size_t *)qd_field_quantifier(message, field) = values.count + 1;
    *slot = values.first + used;
    return QD_OK;
}

qd_code qd_field_slot(qd_reader *reader, const char *at, qd_path *path, ProtobufCMessage *message,
                      void **slot) {
    const qd_field *field = path->field;
    if (qd_is_list(field))
        return append(reader, path, message, slot);
    if (qd_in_oneof(field)) {
        uint32_t *held = qd_field_quantifier(message, field);
        if (*held && *held != field->id)
            return qd_refuse(reader, at, path->parent, "%s and %s are both given; give one",
                             protobuf_c_message_descriptor_get_field(message->descriptor, *held)->name,
                             field->name);
        *held = field->id;
    }
    *slot = qd_field_at(message, field);
    return QD_OK;
}
