#include "base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

char *qd_buffer_grow(qd_buffer *buffer, size_t more) {
    const size_t needed = more < SIZE_MAX / 2 ? buffer->size + more + 1 : SIZE_MAX;
    const size_t capacity = QD_MAX(needed, QD_MAX(2 * buffer->capacity, 256));
    char *data = buffer->failed ? nullptr : qd_alloc(buffer->arena, capacity);
    if (!data) {
        buffer->failed = true;
        buffer->capacity = buffer->size;
        return nullptr;
    }
    if (buffer->size)
        memcpy(data, buffer->data, buffer->size);
    qd_free(buffer->arena, buffer->data, buffer->capacity);
    buffer->data = data;
    buffer->capacity = capacity;
    return data + buffer->size;
}

void qd_buffer_printf(qd_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t length = (size_t)vsnprintf(nullptr, 0, format, arguments);
    va_end(arguments);
    char *room = qd_buffer_room(buffer, length);
    if (!room)
        return;
    va_start(arguments, format);
    vsnprintf(room, length + 1, format, arguments);
    va_end(arguments);
    buffer->size += length;
}

qd_code qd_buffer_finish(qd_buffer *buffer, qd_error *error) {
    char *end = qd_buffer_room(buffer, 0);
    if (!end)
        return qd_no_room(buffer->arena, error);
    *end = '\0';
    return QD_OK;
}

void qd_buffer_release(qd_buffer *buffer) {
    qd_free(buffer->arena, buffer->data, buffer->capacity);
    *buffer = (qd_buffer){.arena = buffer->arena};
}
