/* The option table, and the engine options that the three programs share. */
#include "common/base/engine_options.h"
#include "tests/unit/fixtures.h"

#include <stdlib.h>
#include <string.h>

#define PARSE(options, ...) parse(options, (char *[]){"program", __VA_ARGS__, NULL}, stdout)

typedef struct sample {
    ts_options options;
    bool flag;
    const char *name;
    ts_option_strings tags;
    int count, size, colour;
    uint64_t seed;
    float heat;
    size_t room;
} sample;

static void declare(sample *to) {
    static const char *const colours[] = {"red", "green", NULL};
    *to = (sample){.options = {.usage = "sample [options]", .about = "Tries things."}, .count = 3, .heat = 0.5F};
    const ts_option table[] = {
        {"flag", NULL, "a flag", TS_OPTION_FLAG, .to.flag = &to->flag},
        {"name", "TEXT", "a name", TS_OPTION_STRING, .to.string = &to->name},
        {"tag", "TEXT", "a tag", TS_OPTION_STRINGS, .to.strings = &to->tags},
        {"count", "N", "a count", TS_OPTION_INT, .to.integer = &to->count, .min = -2, .max = 9},
        {"size", "N", "a size", TS_OPTION_INT, .to.integer = &to->size, .min = 1, .max = 9, .allows_auto = true},
        {"colour", NULL, "a colour", TS_OPTION_CHOICE, .to.integer = &to->colour, .choices = colours},
        {"seed", "S", "a seed", TS_OPTION_UINT64, .to.uint64 = &to->seed},
        {"heat", "T", "a heat", TS_OPTION_FLOAT, .to.real = &to->heat, .min = 0, .max = 2},
        {"room", "SIZE", "some room", TS_OPTION_SIZE, .to.size = &to->room, .min = 1},
    };
    for (size_t i = 0; i < COUNT(table); i++) {
        ts_options_add(&to->options, table[i]);
    }
}

static ts_status parse(ts_options *options, char *const *words, FILE *out) {
    int count = 0;
    while (words[count] != NULL) {
        count++;
    }
    return ts_options_parse(options, count, words, out);
}

static void every_kind_is_read_in_both_spellings(void **state) {
    (void)state;
    sample got;
    declare(&got);
    assert_ok(PARSE(&got.options, "--flag", "--name=a=b", "--tag", "x", "--tag=", "--count", "-2", "--size=9",
                    "--colour", "green", "--seed=18446744073709551615", "--heat", "1.25"));
    assert_true(got.flag);
    assert_string_equal(got.name, "a=b");
    assert_int_equal(got.tags.count, 2);
    assert_string_equal(got.tags.values[0], "x");
    assert_string_equal(got.tags.values[1], "");
    assert_true(got.count == -2 && got.size == 9 && got.colour == 1);
    assert_true(got.seed == UINT64_MAX && got.heat == 1.25F);
}

static void sizes_take_decimal_and_binary_units(void **state) {
    (void)state;
    static const struct {
        char *text;
        size_t bytes;
    } cases[] = {{"4096", 4096},
                 {"7B", 7},
                 {"96GB", 96000000000},
                 {"4.1gb", 4100000000},
                 {"1.5GiB", 3ULL << 29},
                 {"97887MiB", 97887ULL << 20},
                 {"97887 MiB", 97887ULL << 20}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        sample got;
        declare(&got);
        assert_ok(PARSE(&got.options, "--room", cases[i].text));
        assert_int_equal(got.room, cases[i].bytes);
    }
}

static void defaults_stay_and_the_last_value_wins(void **state) {
    (void)state;
    sample got;
    declare(&got);
    assert_ok(PARSE(&got.options, "--size", "4", "--size", "auto"));
    assert_true(got.size == 0 && got.count == 3 && !got.flag && got.name == NULL);
    assert_string_equal(got.options.table[4].given, "auto");
    assert_null(got.options.table[3].given);
}

static void a_value_may_look_like_an_option(void **state) {
    (void)state;
    sample got;
    declare(&got);
    assert_ok(PARSE(&got.options, "--name", "--help"));
    assert_string_equal(got.name, "--help");
}

static void bad_values_are_named_with_their_option(void **state) {
    (void)state;
    static char *const cases[][2] = {
        {"--count", "10"},   {"--count", "-3"},    {"--count", ""},       {"--count", "-"},
        {"--count", "3x"},   {"--count", " 3"},    {"--count", "1.0"},    {"--count", "4294967299"},
        {"--count", "auto"}, {"--size", "0"},      {"--seed", "-1"},      {"--seed", "18446744073709551616"},
        {"--heat", "nan"},   {"--heat", "inf"},    {"--heat", "-0.1"},    {"--heat", "1,5"},
        {"--heat", ""},      {"--colour", "blue"}, {"--colour", "gre"},   {"--room", ""},
        {"--room", "GB"},    {"--room", "96G"},    {"--room", "-1GB"},    {"--room", "0"},
        {"--room", "1.5"},   {"--room", "1,5GB"},  {"--room", "1.2.3GB"}, {"--room", "1e3MB"},
        {"--room", "0x10"},  {"--room", "inf"},    {"--room", "5 "},      {"--room", "99999999999TiB"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        sample got;
        declare(&got);
        assert_fails(PARSE(&got.options, cases[i][0], cases[i][1]), TS_INVALID, cases[i][0], cases[i][1]);
    }
}

static void malformed_command_lines_are_refused(void **state) {
    (void)state;
    sample got;
    declare(&got);
    assert_fails(PARSE(&got.options, "--cou", "1"), TS_INVALID, "unknown option --cou");
    assert_fails(PARSE(&got.options, "--"), TS_INVALID, "unknown option");
    assert_fails(PARSE(&got.options, "stray"), TS_INVALID, "stray");
    assert_fails(PARSE(&got.options, "--name"), TS_INVALID, "--name", "needs a value");
    assert_fails(PARSE(&got.options, "--flag=no"), TS_INVALID, "--flag", "takes no value");
    got.options.table[1].required = true;
    assert_fails(PARSE(&got.options, "--flag"), TS_INVALID, "--name is required");
    for (int i = 0; i < TS_MAX_OPTION_REPEATS; i++) {
        assert_ok(PARSE(&got.options, "--name=n", "--tag=t"));
    }
    assert_fails(PARSE(&got.options, "--tag=t"), TS_INVALID, "--tag", "at most");
}

static void help_comes_from_the_table(void **state) {
    (void)state;
    sample got;
    declare(&got);
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    assert_int_equal(parse(&got.options, (char *[]){"program", "--help", NULL}, out), TS_CANCELLED);
    fclose(out);
    static const char *const parts[] = {"Usage: sample [options]",
                                        "Tries things.",
                                        "a count (default: 3)",
                                        "--size N|auto",
                                        "a size (default: auto)",
                                        "--colour red|green",
                                        "a heat (default: 0.5)",
                                        "a name\n",
                                        "--version"};
    for (size_t i = 0; i < COUNT(parts); i++) {
        assert_non_null(strstr(text, parts[i]));
    }
    free(text);
}

static void engine_options_become_device_settings(void **state) {
    (void)state;
    ts_options options = {0};
    ts_engine_options engine;
    ts_engine_options_add(&options, &engine, TS_ROLE_BOTH);
    assert_ok(PARSE(&options, "--model", "."));
    assert_ok(ts_engine_options_check(&engine));
    assert_null(engine.drafter);
    assert_true((engine.drafter_word != NULL));
    assert_int_equal(ts_engine_options_device(&engine).kind, TS_DEVICE_AUTO);
    assert_int_equal(ts_engine_options_dtype(&engine, TS_BF16), TS_BF16);
    assert_ok(PARSE(&options, "--device=cuda", "--dtype=f32", "--gpu=2", "--threads=3", "--portable-kernels"));
    ts_device_options device = ts_engine_options_device(&engine);
    assert_true(device.kind == TS_DEVICE_CUDA && device.gpu == 2 && device.threads == 3 && device.portable);
    assert_int_equal(ts_engine_options_dtype(&engine, TS_BF16), TS_F32);
}

static void memory_caps_what_is_free_and_counts_the_runtime(void **state) {
    (void)state;
    assert_int_equal(ts_engine_options_available(&(ts_engine_options){0}, 100, 10), 100);
    assert_int_equal(ts_engine_options_available(&(ts_engine_options){.memory_bytes = 500}, 100, 10), 100);
    assert_int_equal(ts_engine_options_available(&(ts_engine_options){.memory_bytes = 50}, 100, 10), 40);
    assert_int_equal(ts_engine_options_available(&(ts_engine_options){.memory_bytes = 5}, 100, 10), 0);
}

static void engine_options_refuse_what_cannot_run(void **state) {
    (void)state;
    ts_options options = {0};
    ts_engine_options engine;
    ts_engine_options_add(&options, &engine, TS_ROLE_BOTH);
    assert_fails(ts_engine_options_check(&engine), TS_INVALID, "--model");
    assert_ok(PARSE(&options, "--model=someone/some-model"));
    assert_fails(ts_engine_options_check(&engine), TS_NOT_FOUND, "someone/some-model", "--model");
    assert_ok(PARSE(&options, "--model=.", "--drafter=absent"));
    assert_fails(ts_engine_options_check(&engine), TS_NOT_FOUND, "absent", "--drafter");
    assert_ok(PARSE(&options, "--ranks=16"));
    assert_fails(PARSE(&options, "--ranks=17"), TS_INVALID, "--ranks", "1 to 16");

    options = (ts_options){0};
    ts_engine_options_add(&options, &engine, TS_ROLE_DRAFTER);
    assert_fails(PARSE(&options, "--ranks=1"), TS_INVALID, "unknown option --ranks");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_is_read_in_both_spellings),
        cmocka_unit_test(sizes_take_decimal_and_binary_units),
        cmocka_unit_test(defaults_stay_and_the_last_value_wins),
        cmocka_unit_test(a_value_may_look_like_an_option),
        cmocka_unit_test(bad_values_are_named_with_their_option),
        cmocka_unit_test(malformed_command_lines_are_refused),
        cmocka_unit_test(help_comes_from_the_table),
        cmocka_unit_test(engine_options_become_device_settings),
        cmocka_unit_test(memory_caps_what_is_free_and_counts_the_runtime),
        scratch_test(engine_options_refuse_what_cannot_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
