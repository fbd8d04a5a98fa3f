#include "server/negotiate.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

typedef struct {
    char text[256];
} media_list;

static media_list list_media(bool with_files) {
    media_list list = {""};
    for (const qd_media *media = qd_media_types; media < qd_media_types + QD_MEDIA_COUNT; media++) {
        const size_t used = strlen(list.text);
        if (with_files || !media->file)
            snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "", media->name);
    }
    return list;
}

static size_t name_length(const char *value) {
    return strcspn(value, ",; \t");
}

static qd_code pick_request(const qd_operation *operation, const char *content_type, qd_envelope *envelope,
                            qd_error *error) {
    const bool takes_files = operation->tensor_handler && !envelope->is_rpc;
    const qd_media *media = content_type ? qd_media_find(content_type, name_length(content_type)) : nullptr;
    if (media && (takes_files || !media->file)) {
        envelope->request = media;
        return QD_OK;
    }
    if (envelope->body_size == 0 && !operation->body_field)
        return QD_OK;
    return qd_fail(error, QD_UNKNOWN_MEDIA, "Content-Type is %.100s; here it must be one of %s",
                   content_type ? content_type : "missing", list_media(takes_files).text);
}

static qd_code pick_encoding(const char *encoding, qd_envelope *envelope, qd_error *error) {
    if (!encoding || strcasecmp(encoding, "identity") == 0)
        return QD_OK;
    envelope->is_gzipped = strcasecmp(encoding, "gzip") == 0;
    if (!envelope->is_gzipped || (envelope->request && envelope->request->file))
        return qd_fail(error, QD_UNKNOWN_MEDIA,
                       "Content-Encoding is %.100s; a message may be sent in gzip, and a "
                       "tensor file only as it is",
                       encoding);
    return QD_OK;
}

/* The q parameter of one item of an Accept header. */
static double quality_of(const char *item, size_t length) {
    const char *weight = memmem(item, length, "q=", 2);
    return weight ? strtod(weight + 2, nullptr) : 1;
}

static qd_code pick_reply(const char *accept, bool gives_files, const qd_media **reply, qd_error *error) {
    const qd_media *usual = *reply;
    double best = 0;
    for (const char *item = accept; *(item += strspn(item, ", \t")); item += strcspn(item, ",")) {
        const size_t length = name_length(item);
        const bool is_wildcard = length && item[length - 1] == '*';
        const qd_media *media = is_wildcard ? usual : qd_media_find(item, length);
        /* At equal weight, a name outranks a wildcard. */
        const double quality = quality_of(item, strcspn(item, ",")) * (is_wildcard ? 0.9999 : 1);
        if (media && (gives_files || !media->file) && quality > best) {
            best = quality;
            *reply = media;
        }
    }
    return best > 0 ? QD_OK
                    : qd_invalid(error, "Accept is %.100s; here it must allow one of %s", accept,
                                 list_media(gives_files).text);
}

qd_code qd_negotiate(const qd_operation *operation, const char *content_type, const char *content_encoding,
                     const char *accept, qd_envelope *envelope, qd_error *error) {
    QD_TRY(pick_request(operation, content_type, envelope, error));
    QD_TRY(pick_encoding(content_encoding, envelope, error));
    /* RPC and tensors are answered as they were sent, and the rest in JSON. */
    const bool gives_files = operation->reply_kind == QD_REPLY_TENSORS && !envelope->is_rpc;
    const bool in_kind = envelope->request && (envelope->is_rpc || gives_files);
    envelope->reply = in_kind ? envelope->request : &qd_media_types[QD_MEDIA_JSON];
    if (!accept || !*accept || envelope->is_rpc || operation->reply_kind == QD_REPLY_FILE)
        return QD_OK;
    return pick_reply(accept, gives_files, &envelope->reply, error);
}
