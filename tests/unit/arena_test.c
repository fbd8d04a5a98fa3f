#include "base/buffer.h"
#include "unit/test.h"

static void append_digit(void *object) {
    int **counter = object;
    *counter[0] = *counter[0] * 10 + *counter[1];
}

START_TEST(cleanups_run_last_first) {
    qd_arena arena = {};
    int order = 0, one = 1, two = 2;
    int *first[] = {&order, &one}, *second[] = {&order, &two};
    ck_assert(qd_arena_defer(&arena, append_digit, first));
    ck_assert(qd_arena_defer(&arena, append_digit, second));
    qd_arena_close(&arena);
    ck_assert_int_eq(order, 21);
}
END_TEST

START_TEST(a_large_allocation_is_handed_back_early) {
    qd_arena arena = {.limit = 3 << 20};
    for (int round = 0; round < 10; round++) {
        void *large = qd_alloc(&arena, 2 << 20);
        ck_assert_ptr_nonnull(large);
        ck_assert_ptr_nonnull(qd_alloc(&arena, 5000));
        qd_free(&arena, large, 2 << 20);
    }
    qd_arena_close(&arena);
    ck_assert_uint_eq(arena.held, 0);
}
END_TEST

START_TEST(the_latest_small_allocations_are_used_again) {
    qd_arena arena = {.limit = 1 << 20};
    for (int round = 0; round < 1000; round++) {
        void *first = qd_alloc(&arena, 30000), *second = qd_alloc(&arena, 20000);
        ck_assert(first && second);
        qd_free(&arena, second, 20000);
        qd_free(&arena, first, 30000);
    }
    qd_arena_close(&arena);
}
END_TEST

START_TEST(cancelling_reaches_scratch_arenas) {
    qd_account account = {.limit = 1 << 20};
    qd_arena scratch = qd_scratch_of(&(qd_arena){.account = &account});
    ck_assert_ptr_nonnull(qd_alloc(&scratch, 1));
    qd_arena_close(&scratch);
    account.is_cancelled = true;
    ck_assert_ptr_null(qd_alloc(&scratch, 1));
}
END_TEST

START_TEST(a_size_that_overflows_is_too_large) {
    qd_arena arena = {};
    qd_error error;
    ck_assert_ptr_null(qd_calloc(&arena, SIZE_MAX / 2, 4));
    ck_assert_int_eq(qd_no_room(&arena, &error), QD_TOO_LARGE);
}
END_TEST

START_TEST(a_buffer_keeps_its_text_as_it_grows) {
    qd_arena arena = {};
    qd_buffer buffer = {.arena = &arena};
    qd_error error;
    for (int line = 0; line < 20000; line++)
        qd_buffer_printf(&buffer, "%05d\n", line);
    ASSERT_OK(qd_buffer_finish(&buffer, &error));
    ck_assert_uint_eq(buffer.size, 120000);
    ck_assert_mem_eq(buffer.data, "00000\n00001\n", 12);
    ck_assert_str_eq(buffer.data + 119994, "19999\n");
    qd_arena_close(&arena);
}
END_TEST

START_TEST(a_buffer_that_overflowed_stays_failed) {
    qd_arena arena = {.limit = 1 << 20};
    qd_buffer buffer = {.arena = &arena};
    qd_error error;
    qd_buffer_text(&buffer, "fits");
    ck_assert_ptr_null(qd_buffer_room(&buffer, 2 << 20));
    qd_buffer_text(&buffer, "would fit");
    ASSERT_FAILS(qd_buffer_finish(&buffer, &error), QD_TOO_LARGE, "1 MiB");
    qd_arena_close(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, cleanups_run_last_first);
    tcase_add_test(tests, a_large_allocation_is_handed_back_early);
    tcase_add_test(tests, the_latest_small_allocations_are_used_again);
    tcase_add_test(tests, cancelling_reaches_scratch_arenas);
    tcase_add_test(tests, a_size_that_overflows_is_too_large);
    tcase_add_test(tests, a_buffer_keeps_its_text_as_it_grows);
    tcase_add_test(tests, a_buffer_that_overflowed_stays_failed);
}
