/* Fails each allocation and each use of the disk in turn, for every operation in every format. The call gives
 * either its usual reply, or an error that says so with nothing stored; and then it succeeds when repeated.
 * The rig checks that the budget gets all its memory back, and LeakSanitizer sees to the rest. */
#include "rig/faults.h"
#include "unit/test.h"

typedef struct {
    const rig_request *request;
    rig_reply usual;
    uint64_t state_before, state_after;
} subject;

static const char *const fault_names[] = {[RIG_ALLOCATION] = "allocation",
                                          [RIG_BUDGET] = "spent budget",
                                          [RIG_MALLOC] = "malloc",
                                          [RIG_DISK] = "disk call"};

static bool is_usual(const subject *call, const rig_reply *reply) {
    return reply->error.code == call->usual.error.code && rig_same(reply->body, call->usual.body) &&
           strcmp(reply->error.message, call->usual.error.message) == 0;
}

static bool is_fitting(rig_fault fault, qd_code code) {
    return code == QD_RESOURCE_EXHAUSTED || (fault == RIG_DISK && code == QD_INTERNAL);
}

/* Tells whether the call came as far as the fault. */
static bool survives(const subject *call, rig_fault fault, long turn) {
    const rig_request *request = call->request;
    rig_reset();
    rig_arm(fault, turn);
    const rig_reply reply = rig_call(request);
    const bool was_reached = rig_disarm();
    char place[1500];
    snprintf(place, sizeof place, "%s?%s in %s, %s %ld gave %s: %s", request->operation->name, request->query,
             qd_media_types[request->media].name, fault_names[fault], turn, qd_code_name(reply.error.code),
             reply.error.message);
    const bool is_done = is_usual(call, &reply);
    REQUIRE(is_done || (was_reached && is_fitting(fault, reply.error.code)), "%s", place);
    if (request->operation->writes)
        REQUIRE(rig_stored_state() == (is_done ? call->state_after : call->state_before), "%s", place);
    if (!is_done) {
        const rig_reply again = rig_call(request);
        REQUIRE(is_usual(call, &again), "%s; then %s", place, again.error.message);
        free((void *)again.body.data);
    }
    free((void *)reply.body.data);
    return was_reached;
}

/* Gives the number of places where the fault struck. */
static long sweep(const subject *call, rig_fault fault) {
    long turn = 0;
    while (survives(call, fault, turn))
        turn++;
    return turn;
}

static void sweep_form(const rig_request *request, qd_code expected, bool is_first) {
    rig_reset();
    subject call = {.request = request, .state_before = rig_stored_state()};
    call.usual = rig_call(request);
    call.state_after = rig_stored_state();
    ck_assert_msg(call.usual.error.code == expected, "%s in %s: %s", request->operation->name,
                  qd_media_types[request->media].name, call.usual.error.message);
    const bool writes = request->operation->writes && expected == QD_OK;
    ck_assert_int_eq(call.state_after != call.state_before, writes);
    ck_assert_int_gt(sweep(&call, RIG_ALLOCATION), 0);
    ck_assert_int_gt(sweep(&call, RIG_BUDGET), 0);
    /* The store and the regexes do not see the format. */
    if (is_first || request->spools)
        ck_assert_int_ge(sweep(&call, RIG_DISK), writes);
    if (is_first)
        ck_assert_int_ge(sweep(&call, RIG_MALLOC), writes);
    free((void *)call.usual.body.data);
}

START_TEST(an_operation_survives_each_fault) {
    const char *name = qd_operations[_i].name;
    bool has_success = false;
    for (const rig_sample *sample = rig_samples; sample->operation; sample++) {
        if (strcmp(sample->operation, name) != 0)
            continue;
        has_success |= sample->code == QD_OK;
        qd_arena arena = {0};
        rig_request forms[RIG_MOST_FORMS];
        const rig_request json = rig_request_of(sample, &arena);
        for (size_t index = 0, count = rig_forms(&json, &arena, forms); index < count; index++)
            sweep_form(&forms[index], sample->code, index == 0);
        qd_arena_close(&arena);
    }
    ck_assert_msg(
        has_success,
        "%s has no sample that succeeds. Add {\"%s\", \"QUERY\", \"{JSON}\", QD_OK} to rig_samples in "
        "tests/rig/samples.c, and to rig_history any write that it needs first",
        name, name);
}
END_TEST

void add_tests(TCase *tests) {
    rig_watch_libraries();
    tcase_add_loop_test(tests, an_operation_survives_each_fault, 0, (int)qd_operation_count);
}
