/* Bytes on a connection: routes, queries, headers and framing, through libmicrohttpd. No request is blamed on
 * the daemon, and when the client leaves, its requests end and give their memory back. */
#include "fuzz/fuzz.h"

void fuzz(fuzz_input *input) {
    static const char fault[] = "\r\n\r\n{\"code\":\"internal\"";
    const rig_bytes replies = rig_http((rig_bytes){input->data, input->size});
    REQUIRE(!memmem(replies.data, replies.size, fault, strlen(fault)), "%s", replies.data);
    free((void *)replies.data);
    if (rig_store_is_written)
        rig_reset();
}
