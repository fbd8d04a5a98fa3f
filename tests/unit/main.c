#include "unit/test.h"

#include <errno.h>

int main() {
    Suite *suite = suite_create(program_invocation_short_name);
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 300);
    add_tests(tests);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed != 0;
}
