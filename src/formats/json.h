/* JSON that is no protobuf message, such as a safetensors header. */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

/* Parses one JSON value with jansson, all of it in the arena: the result is only read, and never released.
 * A repeated key is an error. */
qd_code qd_json_parse(const void *bytes, size_t size, qd_arena *arena, json_t **value, qd_error *error);

/* Appends a quoted string. Bytes that are not UTF-8 become U+FFFD. */
void qd_json_string(qd_buffer *output, const char *text, size_t length);
