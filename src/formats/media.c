#include "formats/media.h"

#include <strings.h>

const qd_media qd_media_types[QD_MEDIA_COUNT] = {
    [QD_MEDIA_JSON] = {"application/json", qd_json_read, qd_json_write, nullptr},
    [QD_MEDIA_PROTO] = {"application/proto", qd_binary_read, qd_binary_write, nullptr},
    [QD_MEDIA_PROTOBUF] = {"application/x-protobuf", qd_binary_read, qd_binary_write, nullptr},
    [QD_MEDIA_TEXT] = {"text/x-protobuf", qd_text_read, qd_text_write, nullptr},
    [QD_MEDIA_SAFETENSORS] = {"application/x-safetensors", .file = &qd_safetensors},
    [QD_MEDIA_NPY] = {"application/x-npy", .file = &qd_npy},
    [QD_MEDIA_BARE] = {"application/octet-stream", .file = &qd_bare},
};

const qd_media *qd_media_find(const char *name, size_t length) {
    for (const qd_media *media = qd_media_types; media < qd_media_types + QD_MEDIA_COUNT; media++)
        if (strlen(media->name) == length && strncasecmp(media->name, name, length) == 0)
            return media;
    return nullptr;
}
