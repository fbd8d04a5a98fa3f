/* Fields from query parameters, path segments and flags. */
#include "formats/fields.h"

static qd_code add_to_list(qd_reader *reader, qd_path *path, ProtobufCMessage *message, const char *value) {
    const qd_field *field = path->field;
    const qd_values old = qd_field_values(message, field);
    if (old.count >= QD_MAX_REPEATS)
        return qd_fail(reader->error, QD_TOO_LARGE,
                       "%s is given more than %d times; send a list this long in the body", field->name,
                       QD_MAX_REPEATS);
    const bool is_number = qd_is_real(field) || qd_is_integer(field);
    size_t count = old.count + (!is_number || *value); /* "shape=" is rank 0 */
    for (const char *at = value; is_number && *at; at++)
        count += *at == ',';
    char *list = qd_alloc(reader->arena, count * old.size);
    if (!list)
        return qd_no_room(reader->arena, reader->error);
    if (old.count)
        memcpy(list, old.first, old.count * old.size);
    for (size_t index = old.count; index < count; index++) {
        value += is_number ? strspn(value, " ") : 0;
        const size_t length = strcspn(value, is_number ? "," : "");
        path->element = index + 1;
        QD_TRY(qd_scalar_read(reader, nullptr, path, value, length, list + index * old.size));
        value += length + 1;
    }
    *(char **)qd_field_at(message, field) = list;
    *(size_t *)qd_field_quantifier(message, field) = count;
    return QD_OK;
}

static qd_code set_value(qd_reader *reader, qd_path *path, ProtobufCMessage *message, const char *value) {
    if (qd_is_list(path->field))
        return add_to_list(reader, path, message, value);
    if (qd_field_is_set(message, path->field))
        return qd_refuse(reader, nullptr, path, "it is given twice; give it once");
    void *slot;
    QD_TRY(qd_field_slot(reader, nullptr, path, message, &slot));
    return qd_scalar_read(reader, nullptr, path, value, strlen(value), slot);
}

static qd_code set_field(qd_reader *reader, const qd_path *parent, ProtobufCMessage *message,
                         const char *name, const char *value) {
    const size_t length = strcspn(name, ".");
    const qd_field *field = qd_field_find(message->descriptor, name, length, true);
    if (!field || (name[length] && field->type != PROTOBUF_C_TYPE_MESSAGE)) {
        qd_explain_unknown(reader, nullptr, parent, message->descriptor, name, strlen(name));
        return QD_INVALID_ARGUMENT;
    }
    qd_path path = {parent, field, 0};
    if (field->type != PROTOBUF_C_TYPE_MESSAGE)
        return set_value(reader, &path, message, value);
    if (qd_is_list(field))
        return qd_refuse(reader, nullptr, &path, "a list of messages can only be given in the body");
    if (!name[length])
        return qd_refuse(reader, nullptr, &path, "it has fields of its own; set each as %s.FIELD=VALUE",
                         field->name);
    void *slot;
    QD_TRY(qd_field_slot(reader, nullptr, &path, message, &slot));
    ProtobufCMessage **inner = slot;
    if (!*inner)
        *inner = qd_message_new(field->descriptor, reader->arena);
    if (!*inner)
        return qd_no_room(reader->arena, reader->error);
    return set_field(reader, &path, *inner, name + length + 1, value);
}

qd_code qd_message_set(ProtobufCMessage *message, const char *path, const char *value, qd_arena *arena,
                       qd_error *error) {
    qd_reader reader = {.arena = arena, .error = error};
    qd_code code = set_field(&reader, nullptr, message, path, value);
    if (code == QD_INVALID_ARGUMENT && strchr(path, '.') && !strstr(error->message, path))
        qd_error_prefix(error, "%s", qd_excerpt(path, strlen(path)).text);
    return code;
}
