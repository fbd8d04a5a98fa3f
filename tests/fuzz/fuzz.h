/* What the libFuzzer targets share. seeds.c writes the inputs that each one starts from. */
#pragma once

#include "rig/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct {
    const char *data;
    size_t size;
    qd_arena *arena; /* is closed after this input */
} fuzz_input;

/* Each target defines this. */
void fuzz(fuzz_input *input);

/* Takes a byte off the input, as a number below `count`. */
size_t fuzz_choice(fuzz_input *input, size_t count);

/* Takes a string off the input, up to a NUL or the end. */
char *fuzz_string(fuzz_input *input);

/* Takes all that is left: five choices, the query as a string, and the body. */
rig_request fuzz_request(fuzz_input *input);

constexpr int FUZZ_RPC = 1;
constexpr int FUZZ_GZIPPED = 2;
constexpr int FUZZ_SPOOLS = 4;

/* Whether a step that may refuse its input took it. Aborts if the refusal blames the daemon. */
bool fuzz_accepts(qd_code code, const qd_error *error);

/* A message in a format of qd_media_types. */
rig_bytes fuzz_write(const ProtobufCMessage *message, int media, qd_arena *arena);
