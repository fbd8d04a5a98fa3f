#include "rig/faults.h"

#include <errno.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <unistd.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static bool is_armed;
static rig_fault armed;
static long turns_left;

static bool fails(rig_fault fault) {
    if (!is_armed || armed != fault)
        return false;
    return --turns_left == -1 || (fault == RIG_BUDGET && turns_left < 0);
}

static bool disk_fails() {
    return fails(RIG_DISK);
}

void rig_arm(rig_fault fault, long turn) {
    rig_disk_fails = disk_fails;
    is_armed = true;
    armed = fault;
    turns_left = turn;
}

bool rig_disarm() {
    is_armed = false;
    return turns_left < 0;
}

static bool arena_fails(const qd_arena *arena) {
    return fails(RIG_ALLOCATION) || (arena->heap && fails(RIG_BUDGET));
}

static bool spool_fails() {
    return disk_fails() && (errno = ENOSPC);
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, bugprone-macro-parentheses) */
#define WRAP(type, name, parameters, result) \
    type __real_##name parameters;           \
    type __wrap_##name parameters;           \
    type __wrap_##name parameters {          \
        return result;                       \
    }

// clang-format off
WRAP(void *, qd_alloc, (qd_arena *arena, size_t size),
     arena_fails(arena) ? nullptr : __real_qd_alloc(arena, size))
WRAP(void *, qd_calloc, (qd_arena *arena, size_t count, size_t size),
     arena_fails(arena) ? nullptr : __real_qd_calloc(arena, count, size))
WRAP(char *, qd_strndup, (qd_arena *arena, const char *text, size_t length),
     arena_fails(arena) ? nullptr : __real_qd_strndup(arena, text, length))
WRAP(char *, qd_strdup, (qd_arena *arena, const char *text),
     arena_fails(arena) ? nullptr : __real_qd_strdup(arena, text))
WRAP(bool, qd_arena_defer, (qd_arena *arena, void (*cleanup)(void *), void *object),
     arena_fails(arena) ? (cleanup(object), false) : __real_qd_arena_defer(arena, cleanup, object))

WRAP(void *, malloc, (size_t size),
     fails(RIG_MALLOC) ? nullptr : __real_malloc(size))
WRAP(void *, calloc, (size_t count, size_t size),
     fails(RIG_MALLOC) ? nullptr : __real_calloc(count, size))
WRAP(void *, tsearch, (const void *key, void **root, int (*compare)(const void *, const void *)),
     fails(RIG_MALLOC) ? nullptr : __real_tsearch(key, root, compare))

WRAP(int, mkostemp, (char *path, int flags),
     spool_fails() ? -1 : __real_mkostemp(path, flags))
WRAP(ssize_t, pwrite, (int file, const void *bytes, size_t size, off_t offset),
     spool_fails() ? -1 : __real_pwrite(file, bytes, size, offset))
// clang-format on

[[gnu::format(printf, 2, 3)]] char *__wrap_qd_sprintf(qd_arena *arena, const char *format, ...);
char *__wrap_qd_sprintf(qd_arena *arena, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    REQUIRE(vasprintf(&text, format, arguments) >= 0, "%m");
    va_end(arguments);
    char *copy = __wrap_qd_strdup(arena, text);
    free(text);
    return copy;
}

static void *pcre_allocate(size_t size, void *) {
    return __wrap_malloc(size);
}

static void pcre_release(void *memory, void *) {
    free(memory);
}

static pcre2_general_context *general;
static pcre2_compile_context *compiling;

// clang-format off
WRAP(pcre2_code *, pcre2_compile_8,
     (PCRE2_SPTR text, size_t size, uint32_t options, int *code, size_t *at, pcre2_compile_context *own),
     __real_pcre2_compile_8(text, size, options, code, at, own ? own : compiling))
WRAP(pcre2_match_context *, pcre2_match_context_create_8, (pcre2_general_context *own),
     __real_pcre2_match_context_create_8(own ? own : general))
WRAP(pcre2_match_data *, pcre2_match_data_create_8, (uint32_t pairs, pcre2_general_context *own),
     __real_pcre2_match_data_create_8(pairs, own ? own : general))
// clang-format on
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, bugprone-macro-parentheses) */

static sqlite3_mem_methods real_memory;

static void *sqlite_allocate(int size) {
    return fails(RIG_MALLOC) ? nullptr : real_memory.xMalloc(size);
}

static void *sqlite_reallocate(void *memory, int size) {
    return fails(RIG_MALLOC) ? nullptr : real_memory.xRealloc(memory, size);
}

void rig_watch_libraries() {
    general = pcre2_general_context_create(pcre_allocate, pcre_release, nullptr);
    compiling = pcre2_compile_context_create(general);
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &real_memory);
    sqlite3_mem_methods watched = real_memory;
    watched.xMalloc = sqlite_allocate;
    watched.xRealloc = sqlite_reallocate;
    REQUIRE(sqlite3_config(SQLITE_CONFIG_MALLOC, &watched) == SQLITE_OK, "SQLite is already in use");
}
