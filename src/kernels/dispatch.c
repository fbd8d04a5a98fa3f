#include "kernels/kernels.h"

#include "base/fail.h"

#include <stdatomic.h>
#include <string.h>

/* A cap names a vector width, so that one setting suits machines of both kinds. */
typedef enum {
    SCALAR,
    NEON,
    AVX2,
    AVX512
} level;

static const char *const level_names[] = {"scalar", "neon", "avx2", "avx512"};
static const qd_kernels *_Atomic in_use;

static const qd_kernels *best_up_to([[maybe_unused]] level cap) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (cap >= AVX512 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("bmi2"))
        return &qd_avx512_kernels;
    if (cap >= AVX2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") &&
        __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
        return &qd_avx2_kernels;
#elif defined(__aarch64__)
    if (cap >= NEON)
        return &qd_neon_kernels;
#endif
    return &qd_scalar_kernels;
}

const qd_kernels *qd_kernels_in_use() {
    if (!in_use) {
        const qd_kernels *none = nullptr;
        atomic_compare_exchange_strong(&in_use, &none, best_up_to(AVX512));
    }
    return in_use;
}

const char *qd_isa() { return qd_kernels_in_use()->name; }

qd_code qd_isa_cap(const char *name, qd_error *error) {
    for (level cap = SCALAR; cap <= AVX512; cap++)
        if (strcmp(name, level_names[cap]) == 0) {
            in_use = best_up_to(cap);
            return QD_OK;
        }
    return qd_invalid(error, "the instruction set is \"%.64s\"; it must be scalar, avx2, avx512 or neon",
                      name);
}
