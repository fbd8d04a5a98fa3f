/* Fails each allocation and each use of the disk in turn, for every operation in every format. The call gives
 * either its usual reply, or an error that says so with nothing stored; and then it succeeds when repeated.
 * The rig checks that the budget gets all its memory back, and LeakSanitizer sees to the rest. */
#include "rig/faults.h"
#include "unit/test.h"

typedef struct {
    const rig_request *request;
    rig_bytes sent; /* the request in HTTP, if it goes through the server */
    bool is_cold;   /* each turn finds the store just opened, and nothing cached */
    rig_reply usual;
    uint64_t state_before, state_after;
} subject;

static const char *const fault_names[] = {[RIG_ALLOCATION] = "allocation",
                                          [RIG_BUDGET] = "spent budget",
                                          [RIG_MALLOC] = "malloc",
                                          [RIG_DISK] = "disk call"};

/* A server that has no memory to answer with hangs up, which counts as a refusal here. */
static rig_reply call_over_http(rig_bytes sent) {
    rig_reply reply = {.body = rig_http(sent)};
    char *text = (char *)reply.body.data;
    const long status = reply.body.size ? strtol(text + strlen("HTTP/1.1 "), nullptr, 10) : 429;
    if (status != 200) {
        qd_error_set(&reply.error, status == 429 ? QD_RESOURCE_EXHAUSTED : QD_INTERNAL, "%s", text);
        return reply;
    }
    const char *body = strstr(text, "\r\n\r\n") + 4;
    reply.body.size -= (size_t)(body - text);
    memmove(text, body, reply.body.size);
    return reply;
}

static rig_reply make(const subject *call) {
    return call->sent.size ? call_over_http(call->sent) : rig_call(call->request);
}

static bool is_usual(const subject *call, const rig_reply *reply) {
    return reply->error.code == call->usual.error.code && rig_same(reply->body, call->usual.body) &&
           strcmp(reply->error.message, call->usual.error.message) == 0;
}

static bool is_fitting(rig_fault fault, qd_code code) {
    return code == QD_RESOURCE_EXHAUSTED || (fault == RIG_DISK && code == QD_INTERNAL);
}

static uint64_t state_now(const subject *call) {
    return rig_store_is_written ? rig_stored_state() : call->state_before;
}

/* Tells whether the call came as far as the fault. */
static bool survives(const subject *call, rig_fault fault, long turn) {
    const rig_request *request = call->request;
    if (call->is_cold || rig_store_is_written)
        rig_reset();
    rig_arm(fault, turn);
    const rig_reply reply = make(call);
    const bool was_reached = rig_disarm();
    char place[1500];
    snprintf(place, sizeof place, "%s?%s in %s, %s %ld gave %s: %s", request->operation->name, request->query,
             qd_media_types[request->media].name, fault_names[fault], turn, qd_code_name(reply.error.code),
             reply.error.message);
    const bool is_done = is_usual(call, &reply);
    REQUIRE(is_done || (was_reached && is_fitting(fault, reply.error.code)), "%s", place);
    REQUIRE(state_now(call) == (is_done ? call->state_after : call->state_before), "%s", place);
    if (!is_done && call->is_cold) {
        const rig_reply again = make(call);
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

/* The store, the regexes and the server do not see the format, so only the first form tries them in full. */
static void sweep_form(const rig_request *request, qd_code expected, bool is_first, qd_arena *arena) {
    rig_reset();
    subject call = {.request = request, .is_cold = is_first, .state_before = rig_stored_state()};
    if (is_first && expected == QD_OK)
        call.sent = rig_as_http(request, "", arena);
    call.usual = make(&call);
    call.state_after = state_now(&call);
    ck_assert_msg(call.usual.error.code == expected, "%s in %s: %s", request->operation->name,
                  qd_media_types[request->media].name, call.usual.error.message);
    const bool writes = request->operation->writes && expected == QD_OK;
    ck_assert_int_eq(call.state_after != call.state_before, writes);
    long places = sweep(&call, RIG_ALLOCATION);
    ck_assert_int_gt(places, 0);
    places += sweep(&call, RIG_BUDGET);
    const long disk_places = is_first || request->spools ? sweep(&call, RIG_DISK) : 0;
    ck_assert_int_ge(disk_places, writes && is_first);
    places += is_first ? sweep(&call, RIG_MALLOC) : 0;
    printf("%s: %ld allocations, %ld disk calls\n", request->operation->name, places, disk_places);
    free((void *)call.usual.body.data);
}

START_TEST(an_operation_survives_each_fault) {
    const char *name = qd_operations[_i].name;
    bool has_success = false;
    for (const rig_sample *sample = rig_samples; sample->operation; sample++) {
        if (strcmp(sample->operation, name) != 0)
            continue;
        has_success |= sample->code == QD_OK;
        qd_arena arena = {};
        rig_request forms[RIG_MOST_FORMS];
        const rig_request json = rig_request_of(sample, &arena);
        for (size_t index = 0, count = rig_forms(&json, &arena, forms); index < count; index++)
            sweep_form(&forms[index], sample->code, index == 0, &arena);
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
