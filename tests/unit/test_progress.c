/* What loading's progress writes to standard error. The tests set its clock's fields instead of waiting. */
#include "common/base/log.h"
#include "common/base/progress.h"
#include "tests/unit/fixtures.h"

#include <stdio.h>
#include <unistd.h>

enum {
    TEXT_BYTES = 512
};

static const size_t GB = 1000000000;

/* Gives what a load of 4 GB shows, when it is half done and then done, with one line logged in between. */
static void load(bool on_terminal, bool quiet, double age, char text[TEXT_BYTES]) {
    FILE *capture = tmpfile();
    int saved = dup(STDERR_FILENO);
    dup2(fileno(capture), STDERR_FILENO);
    ts_log_setup("test", quiet);
    ts_progress progress = ts_progress_start();
    progress = (ts_progress){progress.start_time - age, progress.next_time - age, on_terminal};
    ts_progress_update(&progress, 2 * GB, 4 * GB);
    ts_log_error("news");
    ts_progress_update(&progress, 4 * GB, 4 * GB);
    dup2(saved, STDERR_FILENO);
    close(saved);
    rewind(capture);
    text[fread(text, 1, TEXT_BYTES - 1, capture)] = '\0';
    fclose(capture);
}

static void a_terminal_gets_a_bar_that_other_lines_replace(void **state) {
    (void)state;
    char text[TEXT_BYTES];
    load(true, false, 1e6, text);
    assert_string_equal(text, "test: loading [########        ] 2.0 of 4.0 GB, 0.00 GB/s\r\033[Ktest: error: news\n");
}

static void a_file_gets_plain_lines(void **state) {
    (void)state;
    char text[TEXT_BYTES];
    load(false, false, 1e6, text);
    assert_string_equal(text, "test: loading: 2.0 of 4.0 GB, 0.00 GB/s\ntest: error: news\n");
}

static void a_young_or_quiet_load_shows_nothing(void **state) {
    (void)state;
    char text[TEXT_BYTES];
    load(true, false, -1e6, text);
    assert_string_equal(text, "test: error: news\n");
    load(true, true, 1e6, text);
    assert_string_equal(text, "test: error: news\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_terminal_gets_a_bar_that_other_lines_replace),
        cmocka_unit_test(a_file_gets_plain_lines),
        cmocka_unit_test(a_young_or_quiet_load_shows_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
