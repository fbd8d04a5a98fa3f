#include "service/reply.h"

/* Pieces of a smaller body are joined, so that it leaves with its headers in one system call. */
constexpr int JOIN_BELOW = 16 * 1024;

qd_tensor_field qd_tensors_field(ProtobufCMessage *message) {
    const ProtobufCFieldDescriptor *field = qd_field_named(message, "tensors");
    return (qd_tensor_field){qd_field_at(message, field),
                             (size_t *)((char *)message + field->quantifier_offset)};
}

static void *value_of(const ProtobufCMessage *message, const char *name) {
    return qd_field_at(message, qd_field_named(message, name));
}

static qd_code write_tensor_file(qd_call *call) {
    const qd_tensors *tensors = &call->flow.output;
    const qd_media *media = call->envelope.reply;
    if (tensors->has_computed_params)
        media = &qd_media_types[QD_MEDIA_SAFETENSORS];
    if (media->file->holds_one_tensor) {
        if (tensors->count != 1)
            return qd_invalid(&call->context.error, "%s holds one tensor, but the reply has %zu; accept %s",
                              media->name, tensors->count, qd_media_types[QD_MEDIA_SAFETENSORS].name);
        call->lone_tensor = tensors->items;
    }
    call->content_type = media->name;
    return media->file->write(tensors, &call->context.arena, &call->body, &call->context.error);
}

static qd_code put_tensors_in_reply(qd_call *call) {
    qd_context *context = &call->context;
    const qd_tensors *tensors = &call->flow.output;
    const qd_tensor_field list = qd_tensors_field(call->reply);
    *list.count = tensors->count;
    *list.items = qd_messages_new(&quantd__v1__tensor__descriptor, tensors->count, &context->arena);
    if (!*list.items)
        return qd_no_room(&context->arena, &context->error);
    for (size_t index = 0; index < tensors->count; index++)
        QD_TRY(qd_tensor_write(&tensors->items[index], true, &context->arena, (*list.items)[index],
                               &context->error));
    return QD_OK;
}

static qd_code write_message(qd_call *call) {
    const qd_operation *operation = call->operation;
    if (operation->reply_kind == QD_REPLY_TENSORS)
        QD_TRY(put_tensors_in_reply(call));
    const ProtobufCMessage *message = call->reply;
    if (operation->reply_field && !call->envelope.is_rpc)
        message = *(ProtobufCMessage **)value_of(message, operation->reply_field);
    qd_buffer text = {.arena = call->body.pieces.arena};
    call->envelope.reply->write(message, &text);
    QD_TRY(qd_buffer_finish(&text, &call->context.error));
    call->content_type = call->envelope.reply->name;
    qd_body_add(&call->body, (qd_piece){.data = text.data, .size = text.size});
    return QD_OK;
}

static void write_file(qd_call *call) {
    const ProtobufCBinaryData *data = value_of(call->reply, "data");
    call->content_type = *(char **)value_of(call->reply, "content_type");
    qd_body_add(&call->body, (qd_piece){.data = data->data, .size = data->len});
}

static qd_code join_if_small(qd_body *body, qd_error *error) {
    size_t count;
    qd_body_pieces(body, &count);
    if (count < 2 || body->size >= JOIN_BELOW)
        return QD_OK;
    qd_piece whole = {.data = qd_alloc(body->pieces.arena, body->size), .size = body->size};
    if (!whole.data)
        return qd_no_room(body->pieces.arena, error);
    QD_TRY(qd_body_read(body, whole.data, &whole.size, error));
    *body = (qd_body){.spool = body->spool, .pieces = body->pieces};
    body->pieces.size = 0;
    qd_body_add(body, whole);
    return QD_OK;
}

static qd_code write_body(qd_call *call) {
    if (call->operation->reply_kind == QD_REPLY_FILE && !call->envelope.is_rpc)
        write_file(call);
    else
        QD_TRY(call->envelope.reply->file ? write_tensor_file(call) : write_message(call));
    QD_TRY(qd_buffer_finish(&call->body.pieces, &call->context.error));
    return join_if_small(&call->body, &call->context.error);
}

qd_code qd_reply_write(qd_call *call) {
    const qd_code code = write_body(call);
    if (code == QD_OK || !call->operation->writes)
        return code;
    /* The change is stored, and a refusal would deny it. So this reply may go beyond the budget. */
    call->body = (qd_body){.spool = &call->spool, .pieces.arena = &call->overdraft};
    if (write_body(call) == QD_OK)
        return QD_OK;
    return qd_fail(&call->context.error, QD_INTERNAL,
                   "the change is stored, but there is no memory to say more");
}
