/* The registry's fixed limits. docs/models.md lists them for users. */
#pragma once

constexpr int QD_MAX_MODEL_NAME = 256; /* bytes, as for the next three; also a label's */
constexpr int QD_MAX_AUTHOR = 256;
constexpr int QD_MAX_TENSOR_NAME = 4096;
constexpr int QD_MAX_REGEX = 16384;
constexpr int QD_MAX_ENTRIES = 500000; /* in a document; also its pins, and its tensors */
constexpr int QD_MAX_REGEXES = 10000;
constexpr int QD_MAX_MATCH_STEPS = 1000000; /* of one regex on one name */
constexpr int QD_MAX_MODEL_BYTES = 1 << 30; /* of memory for one compiled version */
/* in one reply, where a regex repeats its own for each name */
constexpr int QD_MAX_RESOLVED_SCALES = 1 << 25;
constexpr int QD_DEFAULT_PAGE_SIZE = 100;
constexpr int QD_MAX_PAGE_SIZE = 1000;
