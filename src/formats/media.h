/* The one table of media types: each is a message format or a tensor file. */
#pragma once

#include "formats/message.h"
#include "formats/tensor_file.h"

typedef struct {
    const char *name;
    qd_message_reader *read;
    qd_message_writer *write;
    const qd_tensor_format *file; /* null for a message format */
} qd_media;

enum {
    QD_MEDIA_JSON,
    QD_MEDIA_PROTO,
    QD_MEDIA_PROTOBUF,
    QD_MEDIA_TEXT,
    QD_MEDIA_SAFETENSORS,
    QD_MEDIA_NPY,
    QD_MEDIA_BARE,
    QD_MEDIA_COUNT
};

extern const qd_media qd_media_types[QD_MEDIA_COUNT];

/* The media type with this name in any case, or null. */
const qd_media *qd_media_find(const char *name, size_t length);
