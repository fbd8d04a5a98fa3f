/* Binary, JSON, text format and queries. What is read in one reads back the same from each format, and
 * protobuf-c takes the binary. */
#include "fuzz/fuzz.h"

static const int formats[] = {QD_MEDIA_PROTO, QD_MEDIA_JSON, QD_MEDIA_TEXT};

static void round_trip(const ProtobufCMessage *message, qd_arena *arena) {
    const rig_bytes json = fuzz_write(message, QD_MEDIA_JSON, arena);
    const rig_bytes binary = fuzz_write(message, QD_MEDIA_PROTO, arena);
    for (const int *format = formats; format < formats + QD_COUNT(formats); format++) {
        const qd_media *media = &qd_media_types[*format];
        const rig_bytes written = fuzz_write(message, *format, arena);
        ProtobufCMessage *again;
        qd_error error;
        REQUIRE(media->read(message->descriptor, written.data, written.size, arena, &again, &error) == QD_OK,
                "%s of %s: %s", media->name, json.data, error.message);
        /* Only binary keeps a NaN's payload, and JSON gives a tensor's values the digits of their dtype. */
        const bool is_exact =
            !strstr(json.data, "\"NaN\"") && (*format != QD_MEDIA_JSON || !strstr(json.data, "\"values\":"));
        REQUIRE(is_exact ? rig_same(fuzz_write(again, QD_MEDIA_PROTO, arena), binary)
                         : rig_same(fuzz_write(again, *format, arena), written),
                "%s of %s", media->name, json.data);
    }
    ProtobufCMessage *unpacked =
        protobuf_c_message_unpack(message->descriptor, nullptr, binary.size, (const uint8_t *)binary.data);
    REQUIRE(unpacked && rig_same(fuzz_write(unpacked, QD_MEDIA_PROTO, arena), binary), "%s", json.data);
    protobuf_c_message_free_unpacked(unpacked, nullptr);
}

void fuzz(fuzz_input *input) {
    const rig_request request = fuzz_request(input);
    const qd_media *media = &qd_media_types[request.media];
    const ProtobufCMessageDescriptor *type = rig_body_type(&request);
    ProtobufCMessage *message = qd_message_new(type, input->arena);
    qd_error error;
    if (media->read &&
        !fuzz_accepts(media->read(type, request.body.data, request.body.size, input->arena, &message, &error),
                      &error))
        return;
    char *query = qd_strdup(input->arena, request.query);
    for (const char *path, *value; rig_next_setting(&query, &path, &value);)
        if (!fuzz_accepts(qd_message_set(message, path, value, input->arena, &error), &error))
            return;
    round_trip(message, input->arena);
}
