/* What the tests of the message formats share. */
#pragma once

#include "formats/message.h"
#include "unit/test.h"

static qd_arena arena;
static qd_error error;

static void close_arena() {
    qd_arena_close(&arena);
}

static qd_buffer written(qd_message_writer *write, const void *message) {
    qd_buffer output = {.arena = &arena};
    write(message, &output);
    ASSERT_OK(qd_buffer_finish(&output, &error));
    return output;
}
