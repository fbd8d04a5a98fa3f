/* On SQLite, or on the PostgreSQL in QUANTD_TEST_DATABASE, as integration/test_postgres.py runs it. */
#include "store/database.h"
#include "unit/test.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static char root[32], directory[64];
static const char *url, *model = root; /* a name that no other test has */
static qd_store *store;
static qd_error error;

static void open_store() {
    snprintf(root, sizeof root, "/tmp/quantd-store-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(root));
    snprintf(directory, sizeof directory, "%s/var/lib/", root);
    url = getenv("QUANTD_TEST_DATABASE");
    ASSERT_OK(qd_store_open(&(qd_store_settings){.directory = directory, .url = url, .connections = 2},
                            &store, &error));
}

static int remove_one(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

static void remove_store() {
    qd_store_close(store);
    ck_assert_int_eq(nftw(root, remove_one, 4, FTW_DEPTH), 0);
}

static qd_code append(int64_t if_version, int64_t *version) {
    return qd_store_append(store, model, &if_version, (qd_bytes){"x", 1}, "", version, &error);
}

START_TEST(the_directory_is_private) {
    struct stat status;
    ck_assert_int_eq(stat(directory, &status), 0);
    ck_assert_int_eq(status.st_mode & 0777, 0700);
}
END_TEST

/* A killed process cannot show this: only a power cut loses what was written but not synced. */
START_TEST(every_commit_is_synced) {
    qd_transaction *transaction;
    qd_row *row;
    ASSERT_OK(qd_begin_write(store, "model", model, &transaction, &error));
    ASSERT_OK(qd_query(transaction, &row,
                       url ? "SELECT current_setting('synchronous_commit') = 'on'"
                           : "SELECT synchronous = 2 FROM pragma_synchronous",
                       ""));
    ck_assert_int_eq(qd_column_integer(row, 0), 1);
    ASSERT_OK(qd_end(transaction, QD_OK));
}
END_TEST

START_TEST(the_store_itself_decides_if_version) {
    int64_t version;
    ASSERT_OK(append(0, &version));
    ASSERT_FAILS(append(0, &version), QD_ABORTED, "is 1");
    ASSERT_OK(qd_store_delete(store, model, nullptr, &error));
    ASSERT_FAILS(append(1, &version), QD_ABORTED, "does not exist");
    ASSERT_OK(append(0, &version));
    ck_assert_int_eq(version, 2);
}
END_TEST

START_TEST(a_reader_neither_waits_for_a_write_nor_sees_it) {
    int64_t version;
    qd_transaction *transaction;
    qd_row *row;
    ASSERT_OK(append(0, &version));
    ASSERT_OK(qd_begin_write(store, "model", model, &transaction, &error));
    ASSERT_OK(qd_query(transaction, &row, "UPDATE models SET last_version = 7 WHERE name = ?", "t", model));
    ASSERT_OK(qd_store_find(store, &(qd_reference){.name = model}, &version, &error));
    ck_assert_int_eq(version, 1);
    ck_assert_int_eq(qd_end(transaction, QD_INTERNAL), QD_INTERNAL);
    ASSERT_OK(append(1, &version));
    ck_assert_int_eq(version, 2);
}
END_TEST

START_TEST(a_read_sees_one_moment) {
    int64_t version = 0;
    qd_transaction *transaction;
    qd_row *row;
    ASSERT_OK(append(0, &version));
    ASSERT_OK(qd_begin_read(store, &transaction, &error));
    while (version < 3) {
        ASSERT_OK(qd_query(transaction, &row, "SELECT last_version FROM models WHERE name = ?", "t", model));
        ck_assert_int_eq(qd_column_integer(row, 0), 1);
        ASSERT_OK(append(version, &version));
    }
    ASSERT_OK(qd_end(transaction, QD_OK));
}
END_TEST

START_TEST(a_failed_statement_undoes_its_transaction_and_no_other) {
    int64_t version;
    qd_transaction *transaction;
    ASSERT_OK(qd_begin_write(store, "model", model, &transaction, &error));
    qd_code code = QD_OK;
    for (int turn = 0; turn < 2; turn++)
        code = qd_execute(transaction, "INSERT INTO models VALUES (?, 5, 0)", "t", model);
    ASSERT_FAILS(qd_end(transaction, code), QD_INTERNAL, "constraint");
    ASSERT_OK(append(0, &version));
    ck_assert_int_eq(version, 1);
}
END_TEST

START_TEST(values_come_back_as_they_went) {
    static const int64_t integers[] = {INT64_MIN, -1, 0, 128, INT64_MAX};
    qd_transaction *transaction;
    qd_row *row;
    ASSERT_OK(qd_begin_read(store, &transaction, &error));
    for (size_t index = 0; index < QD_COUNT(integers); index++) {
        const qd_bytes bytes = {"\0\xff\\'", index};
        ASSERT_OK(qd_query(transaction, &row, "SELECT ?, ?", "ib", integers[index], bytes));
        ck_assert_int_eq(qd_column_integer(row, 0), integers[index]);
        ck_assert_uint_eq(qd_column_bytes(row, 1).size, bytes.size);
        ck_assert_mem_eq(qd_column_bytes(row, 1).data, bytes.data, bytes.size);
    }
    ASSERT_OK(qd_end(transaction, QD_OK));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, open_store, remove_store);
    tcase_add_test(tests, the_directory_is_private);
    tcase_add_test(tests, every_commit_is_synced);
    tcase_add_test(tests, the_store_itself_decides_if_version);
    tcase_add_test(tests, a_reader_neither_waits_for_a_write_nor_sees_it);
    tcase_add_test(tests, a_read_sees_one_moment);
    tcase_add_test(tests, a_failed_statement_undoes_its_transaction_and_no_other);
    tcase_add_test(tests, values_come_back_as_they_went);
}
