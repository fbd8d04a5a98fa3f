#include "runtime/machine.h"
#include "unit/test.h"

#include <math.h>

START_TEST(version_2_takes_the_lowest_limit_among_the_ancestors) {
    const qd_cgroup_limits limits = qd_read_cgroup_limits("fixtures/cgroups/version-2", "fixtures/cgroups");
    ck_assert_double_eq(limits.processors, 1.5);
    ck_assert_double_eq(limits.bytes, 536870912);
}
END_TEST

/* The container's own group is mounted as the root, while its path is still the host's. */
START_TEST(version_1_in_a_container_finds_the_limits_at_the_root) {
    const qd_cgroup_limits limits = qd_read_cgroup_limits("fixtures/cgroups/version-1", "fixtures/cgroups");
    ck_assert_double_eq(limits.processors, 4);
    ck_assert_double_eq(limits.bytes, 1073741824);
}
END_TEST

START_TEST(no_cgroups_mean_no_limits) {
    const qd_cgroup_limits limits = qd_read_cgroup_limits("fixtures/cgroups/version-2", "fixtures/absent");
    ck_assert(isinf(limits.processors) && isinf(limits.bytes));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, version_2_takes_the_lowest_limit_among_the_ancestors);
    tcase_add_test(tests, version_1_in_a_container_finds_the_limits_at_the_root);
    tcase_add_test(tests, no_cgroups_mean_no_limits);
}
