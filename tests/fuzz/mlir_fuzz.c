/* MLIR types. One that parses is printed within the promised room, and reads back with the same values. */
#include "fuzz/fuzz.h"

#include <quantd/mlir.h>

static qd_code parse(const char *text, qd_arena *arena, qd_mlir_type *type, qd_error *error) {
    const size_t bound = qd_mlir_scale_bound(text);
    return qd_mlir_parse(text, QD_NEW(arena, double, bound), QD_NEW(arena, int64_t, bound), type, error);
}

static const char *print(const qd_mlir_type *type, qd_arena *arena) {
    char *text = qd_alloc(arena, qd_mlir_print_bound(&type->params));
    const size_t length = qd_mlir_print(type, text);
    REQUIRE(length == strlen(text), "%s", text);
    return text;
}

void fuzz(fuzz_input *input) {
    qd_mlir_type type, again;
    qd_error error;
    if (!fuzz_accepts(parse(fuzz_string(input), input->arena, &type, &error), &error))
        return;
    const char *text = print(&type, input->arena);
    REQUIRE(parse(text, input->arena, &again, &error) == QD_OK, "%s: %s", text, error.message);
    REQUIRE(strcmp(print(&again, input->arena), text) == 0 && again.params.count == type.params.count, "%s",
            text);
    for (int64_t index = 0; index < type.params.count; index++)
        REQUIRE(qd_params_scale(&again.params, index) == qd_params_scale(&type.params, index) &&
                    qd_params_zero_point(&again.params, index) == qd_params_zero_point(&type.params, index),
                "%s", text);
}
