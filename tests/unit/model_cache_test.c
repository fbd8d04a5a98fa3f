#include "formats/message.h"
#include "models/cache.h"
#include "models/compiled.h"
#include "unit/test.h"

static qd_model *compile(const char *name, const char *text, qd_arena *arena) {
    qd_error error;
    ProtobufCMessage *document;
    qd_model *model;
    ASSERT_OK(qd_text_read(&quantd__v1__model__descriptor, text, strlen(text), arena, &document, &error));
    ASSERT_OK(qd_model_compile((const Quantd__V1__Model *)document, arena, &model, &error));
    qd_model_identify(model, name, 1);
    return model;
}

static const char small[] = "entries { name: 'w' skip: true }";

static bool is_cached(qd_cache *cache, const char *id) {
    qd_model *model = qd_cache_get(cache, id);
    if (model)
        qd_model_release(model);
    return model != nullptr;
}

START_TEST(the_least_recently_used_model_gives_way) {
    qd_arena arena = {};
    qd_cache cache;
    qd_model *first = compile("a", small, &arena);
    qd_cache_init(&cache, 2 * qd_model_bytes(first));
    qd_cache_put(&cache, first, 0);
    qd_cache_put(&cache, compile("b", small, &arena), 0);
    qd_cache_put(&cache, compile("b", small, &arena), 0);
    ck_assert(is_cached(&cache, "a@1"));
    qd_cache_put(&cache, compile("c", small, &arena), 0);
    qd_arena_close(&arena);
    ck_assert(is_cached(&cache, "a@1") && is_cached(&cache, "c@1"));
    ck_assert(!is_cached(&cache, "b@1"));
    ck_assert_uint_eq(cache.usage.bytes, cache.limit);
    qd_cache_close(&cache);
}
END_TEST

START_TEST(a_model_in_use_outlives_its_place) {
    qd_arena arena = {};
    qd_cache cache;
    qd_error error;
    qd_cache_init(&cache, 1 << 20);
    qd_cache_put(&cache, compile("a", small, &arena), 0);
    qd_arena_close(&arena);
    qd_model *held = qd_cache_get(&cache, "a@1");
    qd_cache_close(&cache);
    qd_resolution result;
    ASSERT_OK(qd_model_resolve(held, (const char *[]){"w"}, 1, false, &arena, &result, &error));
    ck_assert(result.skip);
    qd_model_release(held);
}
END_TEST

/* A short pattern can be long once compiled. */
START_TEST(a_model_whose_regexes_pass_the_limit_displaces_nothing) {
    qd_arena arena = {};
    qd_cache cache;
    qd_model *first = compile("a", small, &arena);
    qd_cache_init(&cache, 3 * qd_model_bytes(first));
    qd_cache_put(&cache, first, 0);
    qd_cache_put(&cache, compile("b", "entries { name_regex: '(ab|cd){1,1000}' skip: true }", &arena), 0);
    ck_assert(is_cached(&cache, "a@1"));
    ck_assert(!is_cached(&cache, "b@1"));
    qd_cache_close(&cache);
    qd_arena_close(&arena);
}
END_TEST

START_TEST(a_delete_is_not_undone_by_a_load_that_began_before_it) {
    qd_arena arena = {};
    qd_cache cache;
    qd_cache_init(&cache, 1 << 20);
    const uint64_t age = cache.age;
    qd_cache_put(&cache, compile("a", small, &arena), age);
    qd_cache_put(&cache, compile("ab", small, &arena), age);
    qd_cache_forget(&cache, "a");
    qd_cache_put(&cache, compile("a", small, &arena), age);
    ck_assert(!is_cached(&cache, "a@1"));
    ck_assert(is_cached(&cache, "ab@1"));
    qd_cache_close(&cache);
    qd_arena_close(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_delete_is_not_undone_by_a_load_that_began_before_it);
    tcase_add_test(tests, the_least_recently_used_model_gives_way);
    tcase_add_test(tests, a_model_in_use_outlives_its_place);
    tcase_add_test(tests, a_model_whose_regexes_pass_the_limit_displaces_nothing);
}
