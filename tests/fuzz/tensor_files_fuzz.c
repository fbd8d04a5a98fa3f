/* npy, safetensors and bare bytes. The reply is the same whether a file comes whole or in parts, and
 * Dequantize takes the safetensors that Quantize gives. */
#include "fuzz/fuzz.h"

static bool is_refused_for_size(const rig_reply *reply) {
    return reply->error.code == QD_TOO_LARGE || reply->error.code == QD_RESOURCE_EXHAUSTED;
}

static void dequantize(rig_bytes file) {
    const rig_reply reply = rig_call(&(rig_request){.operation = qd_operation_named("Dequantize"),
                                                    .query = "",
                                                    .body = file,
                                                    .media = QD_MEDIA_SAFETENSORS,
                                                    .reply_media = QD_MEDIA_SAFETENSORS});
    REQUIRE(reply.error.code == QD_OK || is_refused_for_size(&reply), "%s", reply.error.message);
    free((void *)reply.body.data);
}

void fuzz(fuzz_input *input) {
    rig_request request = fuzz_request(input);
    if (!qd_media_types[request.media].file || request.operation->reply_kind != QD_REPLY_TENSORS ||
        request.is_rpc)
        return;
    request.part += !request.part;
    const rig_reply cut = rig_call(&request);
    request.part = 0;
    request.spools = false;
    const rig_reply whole = rig_call(&request);
    const bool takes_cut = fuzz_accepts(cut.error.code, &cut.error);
    const bool takes_whole = fuzz_accepts(whole.error.code, &whole.error);
    REQUIRE(takes_cut == takes_whole || is_refused_for_size(&cut) || is_refused_for_size(&whole), "%s%s",
            cut.error.message, whole.error.message);
    /* The sums behind sqnr_db are rounded part by part. */
    if (takes_cut && takes_whole && !strstr(request.query, "measure"))
        REQUIRE(rig_same(cut.body, whole.body), "%zu and %zu bytes", cut.body.size, whole.body.size);
    if (takes_whole && request.reply_media == QD_MEDIA_SAFETENSORS &&
        request.operation == qd_operation_named("Quantize"))
        dequantize(whole.body);
    free((void *)cut.body.data);
    free((void *)whole.body.data);
}
