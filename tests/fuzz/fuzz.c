#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    qd_arena arena = {};
    fuzz(&(fuzz_input){(const char *)data, size, &arena});
    qd_arena_close(&arena);
    return 0;
}

static void skip(fuzz_input *input, size_t size) {
    input->data += size;
    input->size -= size;
}

size_t fuzz_choice(fuzz_input *input, size_t count) {
    if (!input->size)
        return 0;
    skip(input, 1);
    return (uint8_t)input->data[-1] % count;
}

char *fuzz_string(fuzz_input *input) {
    const size_t length = strnlen(input->data, input->size);
    char *text = qd_strndup(input->arena, input->data, length);
    skip(input, QD_MIN(length + 1, input->size));
    return text;
}

rig_request fuzz_request(fuzz_input *input) {
    rig_request request = {.operation = &qd_operations[fuzz_choice(input, qd_operation_count)]};
    request.media = (int)fuzz_choice(input, QD_MEDIA_COUNT);
    request.reply_media = (int)fuzz_choice(input, QD_MEDIA_COUNT);
    request.part = fuzz_choice(input, 256);
    const size_t flags = fuzz_choice(input, 256);
    request.is_rpc = flags & FUZZ_RPC;
    request.is_gzipped = flags & FUZZ_GZIPPED;
    request.spools = flags & FUZZ_SPOOLS;
    request.query = fuzz_string(input);
    request.body = (rig_bytes){input->data, input->size};
    return request;
}

bool fuzz_accepts(qd_code code, const qd_error *error) {
    if (code != QD_OK)
        REQUIRE(error->code == code && *error->message && qd_code_status(code) < 500, "%s: %s",
                qd_code_name(code), error->message);
    return code == QD_OK;
}

rig_bytes fuzz_write(const ProtobufCMessage *message, int media, qd_arena *arena) {
    qd_buffer bytes = {.arena = arena};
    qd_error error;
    qd_media_types[media].write(message, &bytes);
    REQUIRE(qd_buffer_finish(&bytes, &error) == QD_OK, "%s", error.message);
    return (rig_bytes){bytes.data, bytes.size};
}
