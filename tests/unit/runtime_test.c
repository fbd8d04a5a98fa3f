#include "runtime/memory.h"
#include "runtime/workers.h"
#include "unit/test.h"

constexpr int MIB = 1 << 20;

START_TEST(blocks_are_kept_and_never_pass_the_budget) {
    qd_memory memory;
    qd_memory_init(&memory, (size_t)16 * MIB);
    qd_arena arenas[8];
    qd_account accounts[8];
    for (size_t index = 0; index < QD_COUNT(arenas); index++)
        arenas[index] = qd_memory_arena(&memory, &accounts[index]);
    uint64_t state = 1;
    int refused = 0;
    for (int round = 0; round < 3000; round++) {
        qd_arena *arena = &arenas[next_random(&state) % QD_COUNT(arenas)];
        const size_t size = next_random(&state) % ((size_t)1 << next_random(&state) % 24) + 1;
        char *bytes = qd_alloc(arena, size);
        if (bytes)
            bytes[0] = bytes[size - 1] = 1;
        refused += !bytes;
        if (!bytes || round % 7 == 0)
            qd_arena_close(arena);
        ck_assert_uint_le(memory.in_use + memory.kept, memory.budget);
    }
    for (size_t index = 0; index < QD_COUNT(arenas); index++)
        qd_arena_close(&arenas[index]);
    ck_assert_int_gt(refused, 0);
    ck_assert_uint_eq(memory.in_use, 0);
    qd_memory_trim(&memory);
    ck_assert_uint_gt(memory.kept, 0);
    qd_memory_trim(&memory);
    ck_assert_uint_eq(memory.kept, 0);
    qd_memory_close(&memory);
}
END_TEST

START_TEST(an_idle_daemon_serves_whatever_is_not_too_large) {
    qd_memory memory;
    qd_memory_init(&memory, (size_t)9 * MIB);
    for (size_t size = (size_t)7 * MIB; size < (size_t)10 * MIB; size += 50000) {
        qd_account account;
        qd_arena arena = qd_memory_arena(&memory, &account), scratch = qd_scratch_of(&arena);
        ck_assert_ptr_nonnull(qd_alloc(&arena, size / 2));
        ck_assert(qd_alloc(&scratch, size / 2) || scratch.past_limit);
        qd_arena_close(&scratch);
        qd_arena_close(&arena);
    }
    qd_memory_close(&memory);
}
END_TEST

typedef struct {
    qd_task task;
    qd_executor *executor;
    int visits[257];
} splitting_task;

static void visit(void *visits, size_t part) {
    ((int *)visits)[part]++;
}

static void split_often(qd_task *task) {
    splitting_task *self = (splitting_task *)task;
    for (int round = 0; round < 50; round++)
        self->executor->split(self->executor, QD_COUNT(self->visits), visit, self->visits);
}

START_TEST(each_part_of_each_split_runs_once) {
    qd_workers workers;
    qd_error error;
    ASSERT_OK(qd_workers_start(&workers, 1 + 3 * _i, &error));
    splitting_task tasks[6];
    for (size_t index = 0; index < QD_COUNT(tasks); index++) {
        tasks[index] = (splitting_task){.task.run = split_often, .executor = &workers.executor};
        qd_workers_submit(&workers, &tasks[index].task, index % 2);
    }
    qd_workers_stop(&workers);
    for (size_t index = 0; index < QD_COUNT(tasks); index++)
        for (size_t part = 0; part < QD_COUNT(tasks->visits); part++)
            ck_assert_int_eq(tasks[index].visits[part], 50);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, blocks_are_kept_and_never_pass_the_budget);
    tcase_add_test(tests, an_idle_daemon_serves_whatever_is_not_too_large);
    tcase_add_loop_test(tests, each_part_of_each_split_runs_once, 0, 3);
}
