/* Reading JSON files and their typed fields. */
#include "common/formats/client_json.h"
#include "tests/unit/fixtures.h"

#include <string.h>
#include <sys/stat.h>

static const char SAMPLE[] = "{\"int\": 32.0, \"half\": 0.5, \"huge\": 1000000000000000019884624838656, \"yes\": true,"
                             " \"word\": \"silu\", \"nothing\": null, \"list\": [1, 2, 3], \"mixed\": [1, \"2\"],"
                             " \"inner\": {\"int\": -4}}";

static int parse_sample(void **state) {
    return ts_json_parse(SAMPLE, strlen(SAMPLE), "sample.json", (json_t **)state) != TS_OK;
}

static int release_sample(void **state) {
    json_decref(*state);
    return 0;
}

static void fields_read_as_their_types(void **state) {
    ts_status status = TS_OK;
    ts_json_fields fields = {*state, "sample.json", &status};
    assert_int_equal(ts_json_int(fields, "int", 32, 32), 32);
    assert_true(ts_json_int(ts_json_child(fields, "inner"), "int", -9, 9) == -4);
    assert_true(ts_json_number_or(fields, "half", 0, 1, 0) == 0.5);
    assert_true(ts_json_number_or(fields, "huge", 0, 1e31, 0) == 1e30);
    assert_true(ts_json_bool_or(fields, "yes", false));
    assert_string_equal(ts_json_string_or(fields, "word", ""), "silu");
    int values[3];
    assert_int_equal(ts_json_ints(fields, "list", 0, 9, values, 3), 3);
    assert_memory_equal(values, ((int[]){1, 2, 3}), sizeof values);
    assert_int_equal(ts_json_ints(fields, "int", 0, 99, values, 3), 1);
    assert_int_equal(values[0], 32);
    assert_ok(status);
}

static void null_and_absent_fields_give_the_fallback(void **state) {
    ts_status status = TS_OK;
    ts_json_fields fields = {*state, "sample.json", &status};
    static const char *const keys[] = {"nothing", "absent"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        assert_null(ts_json_get(fields, keys[i]));
        assert_int_equal(ts_json_int_or(fields, keys[i], 0, 1, 7), 7);
        assert_int_equal(ts_json_int_or(ts_json_child(fields, keys[i]), "int", 0, 1, 7), 7);
        assert_true(ts_json_bool_or(fields, keys[i], true));
        assert_null(ts_json_string_or(fields, keys[i], NULL));
        assert_int_equal(ts_json_ints(fields, keys[i], 0, 1, NULL, 0), 0);
    }
    assert_ok(status);
}

#define assert_refused(read, expected, ...)                                                                            \
    do {                                                                                                               \
        status = TS_OK;                                                                                                \
        (void)(read);                                                                                                  \
        assert_fails(status, expected, "sample.json: ", __VA_ARGS__);                                                  \
    } while (0)

static void wrong_fields_name_the_file_the_key_and_the_value(void **state) {
    ts_status status = TS_OK;
    ts_json_fields fields = {*state, "sample.json", &status};
    int values[2];
    assert_refused(ts_json_int(fields, "nothing", 0, 9), TS_INVALID, "nothing is missing");
    assert_refused(ts_json_int(fields, "int", 0, 9), TS_INVALID, "int", "from 0 to 9", "not 32");
    assert_refused(ts_json_int(fields, "half", 0, 9), TS_INVALID, "half", "whole", "not 0.5");
    assert_refused(ts_json_int(fields, "huge", 0, INT32_MAX), TS_INVALID, "huge", "1e+30");
    assert_refused(ts_json_int(fields, "yes", 0, 9), TS_INVALID, "yes", "not true");
    assert_refused(ts_json_number_or(fields, "word", 0, 1, 0), TS_INVALID, "word", "\"silu\"");
    assert_refused(ts_json_bool_or(fields, "int", false), TS_INVALID, "int", "true or false");
    assert_refused(ts_json_string_or(fields, "list", ""), TS_INVALID, "list", "a string");
    assert_refused(ts_json_child(fields, "list"), TS_INVALID, "list", "an object");
    assert_refused(ts_json_ints(fields, "mixed", 0, 9, values, 2), TS_INVALID, "mixed", "\"2\"");
    assert_refused(ts_json_ints(fields, "list", 0, 9, values, 2), TS_UNSUPPORTED, "list", "at most 2");
}

static void the_first_failure_stays(void **state) {
    ts_status status = TS_OK;
    ts_json_fields fields = {*state, "sample.json", &status};
    ts_json_refuse(fields, TS_UNSUPPORTED, "first %d", 1);
    assert_int_equal(ts_json_int(fields, "absent", 5, 9), 5);
    assert_int_equal(ts_json_int_or(fields, "int", 0, 99, 7), 7);
    assert_fails(status, TS_UNSUPPORTED, "sample.json: first 1");
}

static void files_from_windows_editors_load(void **state) {
    (void)state;
    write_text("a.json", "\xef\xbb\xbf{\r\n\"k\": 1\r\n}\r\n");
    json_t *object;
    assert_ok(ts_json_load("a.json", &object));
    assert_true(json_number_value(json_object_get(object, "k")) == 1);
    json_decref(object);
}

static void a_file_in_utf16_loads(void **state) {
    (void)state;
    static const char TEXT[] = "\xff\xfe{\0\"\0\xe9\0\"\0:\0[\0]\0}\0";
    write_bytes("a.json", TEXT, sizeof TEXT - 1);
    json_t *object;
    assert_ok(ts_json_load("a.json", &object));
    assert_true(json_is_array(json_object_get(object, "é")));
    json_decref(object);
    write_bytes("a.json", TEXT, sizeof TEXT - 2);
    assert_fails(ts_json_load("a.json", &object), TS_INVALID, "a.json", "UTF-16");
}

static void numbers_that_are_not_finite_fail_only_their_own_key(void **state) {
    (void)state;
    write_text("a.json", "{\"text\": \"\\\" NaN \\\\\", \"limits\": [-Infinity, Infinity], \"theta\": NaN, \"k\": 1}");
    json_t *object;
    assert_ok(ts_json_load("a.json", &object));
    ts_status status = TS_OK;
    ts_json_fields fields = {object, "sample.json", &status};
    assert_string_equal(ts_json_string_or(fields, "text", ""), "\" NaN \\");
    assert_int_equal(ts_json_int(fields, "k", 0, 9), 1);
    assert_refused(ts_json_number_or(fields, "theta", 0, 9, 1), TS_INVALID, "theta", "NaN");
    json_decref(object);
}

static void broken_files_are_named_with_the_cause(void **state) {
    (void)state;
    json_t *object;
    assert_fails(ts_json_load("a.json", &object), TS_NOT_FOUND, "a.json", "No such file");
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"{\"k\": [1, ", "truncated"},
        {"{\"k\": 1,\n oops}", "line 2"},
        {"{} {}", "not valid JSON"},
        {"[1]", "not a JSON object"},
        {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        write_text("a.json", cases[i][0]);
        assert_fails(ts_json_load("a.json", &object), TS_INVALID, "a.json: ", cases[i][1]);
    }
    assert_int_equal(mkfifo("pipe.json", 0600), 0);
    assert_fails(ts_json_load("pipe.json", &object), TS_INVALID, "pipe.json", "not a regular file");
}

static void a_clients_texts_count_together_and_their_strings_do_not(void **state) {
    (void)state;
    const char *text = "{\"a\": [1, \"[{,:\\\"[\\\\\", {}], \"b\": 2}";
    ts_json_usage usage = {0};
    assert_ok(ts_client_json_count(text, strlen(text), "body", &usage));
    assert_true(usage.values == 6 && usage.structures == 5);
    usage.structures = TS_MAX_JSON_STRUCTURES - 4;
    assert_fails(ts_client_json_count(text, strlen(text), "body", &usage), TS_EXHAUSTED, "body",
                 "objects, lists and keys");
    usage = (ts_json_usage){.values = TS_MAX_JSON_VALUES - 5};
    assert_fails(ts_client_json_count(text, strlen(text), "body", &usage), TS_EXHAUSTED, "JSON values");

    char deep[TS_MAX_JSON_DEPTH + 1];
    memset(deep, '[', sizeof deep);
    assert_ok(ts_client_json_count(deep, sizeof deep - 1, "body", &(ts_json_usage){0}));
    assert_fails(ts_client_json_count(deep, sizeof deep, "body", &(ts_json_usage){0}), TS_EXHAUSTED, "levels");
}

int main(void) {
    const struct CMUnitTest fields[] = {
        cmocka_unit_test(fields_read_as_their_types),
        cmocka_unit_test(null_and_absent_fields_give_the_fallback),
        cmocka_unit_test(wrong_fields_name_the_file_the_key_and_the_value),
        cmocka_unit_test(the_first_failure_stays),
        cmocka_unit_test(a_clients_texts_count_together_and_their_strings_do_not),
    };
    const struct CMUnitTest files[] = {
        scratch_test(files_from_windows_editors_load),
        scratch_test(a_file_in_utf16_loads),
        scratch_test(numbers_that_are_not_finite_fail_only_their_own_key),
        scratch_test(broken_files_are_named_with_the_cause),
    };
    return cmocka_run_group_tests(fields, parse_sample, release_sample) + cmocka_run_group_tests(files, NULL, NULL);
}
