/* Any protobuf message in binary, JSON, text format or query parameters, by its descriptor.
 * What is read lives in the arena; `bytes` fields may point into the input, which must outlive them.
 * Strings that are read are UTF-8 without NUL. */
#pragma once

#include "base/buffer.h"

#include <protobuf-c/protobuf-c.h>

/* A message with every field unset, or null when there is no room. */
void *qd_message_new(const ProtobufCMessageDescriptor *type, qd_arena *arena);

/* `count` such messages, as a repeated field holds them, or null. */
void *qd_messages_new(const ProtobufCMessageDescriptor *type, size_t count, qd_arena *arena);

/* null if the message has no such field. */
static inline const ProtobufCFieldDescriptor *qd_field_named(const ProtobufCMessage *message,
                                                             const char *name) {
    return protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
}

/* Where a field's value lies in its message. */
static inline void *qd_field_at(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    return (char *)message + field->offset;
}

typedef qd_code qd_message_reader(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size,
                                  qd_arena *arena, ProtobufCMessage **message, qd_error *error);

qd_message_reader qd_binary_read; /* drops unknown fields */
qd_message_reader qd_json_read;
qd_message_reader qd_text_read;

/* These append to the buffer; qd_buffer_finish tells whether all of it fitted. */
typedef void qd_message_writer(const ProtobufCMessage *message, qd_buffer *output);

qd_message_writer qd_binary_write;
qd_message_writer qd_json_write;
qd_message_writer qd_text_write;

/* Sets the field at a dotted path from a query parameter, a path segment or a flag, already percent-decoded.
 * A list of numbers is separated by commas; a repeated parameter adds to a list, and is an error otherwise.
 */
qd_code qd_message_set(ProtobufCMessage *message, const char *path, const char *value, qd_arena *arena,
                       qd_error *error);
