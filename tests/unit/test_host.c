/* A container's limits, read from cgroup files as Linux writes them. */
#include "kernels/base/host.h"
#include "tests/unit/fixtures.h"

#include <limits.h>

static void a_quota_gives_whole_processors(void **state) {
    (void)state;
    assert_int_equal(ts_cgroup_processors("."), INT_MAX);
    static const struct {
        const char *text;
        int processors;
    } cases[] = {{"max 100000\n", INT_MAX}, {"250000 100000\n", 2}, {"20000 100000\n", 1}, {"5 0\n", INT_MAX}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        write_text("cpu.max", cases[i].text);
        assert_int_equal(ts_cgroup_processors("."), cases[i].processors);
    }
}

static void page_cache_counts_as_free(void **state) {
    (void)state;
    assert_true(ts_cgroup_free_bytes(".") == SIZE_MAX);
    write_text("memory.stat", "anon 3000\nfile 6000\nshmem 500\nanon_thp 2048\n");
    write_text("memory.max", "max\n");
    assert_true(ts_cgroup_free_bytes(".") == SIZE_MAX);
    write_text("memory.max", "10000\n");
    assert_int_equal(ts_cgroup_free_bytes("."), 6500);
    write_text("memory.max", "1000\n");
    assert_int_equal(ts_cgroup_free_bytes("."), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_quota_gives_whole_processors),
        scratch_test(page_cache_counts_as_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
