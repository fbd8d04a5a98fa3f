/* Any row of the table of operations, in any format, on a real store. No request is blamed on the daemon,
 * and a reply in JSON is JSON. */
#include "fuzz/fuzz.h"

void fuzz(fuzz_input *input) {
    const rig_request request = fuzz_request(input);
    const rig_reply reply = rig_call(&request);
    if (!fuzz_accepts(reply.error.code, &reply.error))
        return;
    if (request.reply_media == QD_MEDIA_JSON && !request.is_rpc &&
        request.operation->reply_kind != QD_REPLY_FILE) {
        json_t *value;
        qd_error error;
        REQUIRE(qd_json_parse(reply.body.data, reply.body.size, input->arena, &value, &error) == QD_OK, "%s",
                error.message);
    }
    free((void *)reply.body.data);
    if (request.operation->writes)
        rig_reset();
}
