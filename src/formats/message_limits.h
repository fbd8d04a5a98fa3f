/* The fixed limits of every message format. Past them a reader gives QD_TOO_LARGE. */
#pragma once

constexpr int QD_MAX_MESSAGE_BYTES = 0x7fffffff; /* protobuf's own */
/* messages and strings in the lists of one message, at all depths */
constexpr int QD_MAX_MESSAGE_PARTS = 1 << 23;
constexpr int QD_MAX_NESTING = 64; /* of JSON's brackets, and of unknown groups in binary */
/* of one object with those inside it; what lists hold is not counted */
constexpr int QD_MAX_JSON_MEMBERS = 1024;
constexpr int QD_MAX_PLAIN_JSON_BYTES = 64 << 20; /* for qd_json_parse, where jansson sees all of it */
constexpr int QD_MAX_REPEATS = 2048;              /* elements in a list that qd_message_set still adds to */
constexpr int QD_MAX_FIELDS = 64;                 /* of one message type in proto/ */
