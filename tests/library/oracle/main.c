/* Compares every instruction set with the oracle: `oracle_test [ROUNDS [FIRST_ROUND]]`. */
#include "library/oracle/oracle.h"
#include "library/oracle/trial.h"

#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    static const uint64_t trials_in_a_round[] = {
        [TRIAL_SMALL] = 1000, [TRIAL_MEDIUM] = 40, [TRIAL_GROUPS] = 60, [TRIAL_ROWS] = 8, [TRIAL_LARGE] = 1};
    const uint64_t rounds = count > 1 ? strtoull(arguments[1], nullptr, 10) : 5;
    const uint64_t first = count > 2 ? strtoull(arguments[2], nullptr, 10) : 0;
    for (qd_dtype dtype = QD_F64; dtype < QD_DTYPE_COUNT; dtype++)
        if (qd_traits(dtype)->is_code && !oracle_bits(dtype)) {
            printf("%s needs a row of `formats` in oracle.c\n", qd_traits(dtype)->name);
            return 1;
        }
    int trials = 0, failures = 0;
    for (trial_size size = TRIAL_SMALL; size <= TRIAL_LARGE; size++) {
        const uint64_t end = (first + rounds) * trials_in_a_round[size];
        for (uint64_t seed = first * trials_in_a_round[size]; seed < end && failures < 10; seed++, trials++)
            failures += !trial_agrees(seed, size);
    }
    printf("%d of %d jobs differ from the oracle, on every instruction set up to %s\n", failures, trials,
           qd_isa());
    return failures != 0;
}
