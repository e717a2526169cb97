/* treespec bench kernels: its options, and the order of its cases. */
#include "cli/bench/kernels.h"

#include "cli/bench/cases.h"
#include "cli/json_output.h"
#include "cli/process.h"
#include "common/base/engine_options.h"
#include "kernels/base/clock.h"

#include <string.h>

typedef struct settings {
    ts_engine_options engine;
    const char *only, *peers;
    bool json;
} settings;

static void add_options(ts_options *options, settings *chosen) {
    static const char *const DEVICE_OPTIONS[] = {"device", "gpu", "threads", "portable-kernels", "sm120-limits", NULL};
    ts_options_add(options,
                   (ts_option){"only", "TEXT[,TEXT...]", "run the cases whose names contain any; / matches the end too",
                               TS_OPTION_STRING, .to.string = &chosen->only});
    ts_options_add(options, (ts_option){"peers", "FILE", "compare with a JSON object of microseconds by case name",
                                        TS_OPTION_STRING, .to.string = &chosen->peers});
    ts_options_add(options, (ts_option){"json", NULL, "print such an object, and send the table to standard error",
                                        TS_OPTION_FLAG, .to.flag = &chosen->json});
    ts_engine_options_add_named(options, &chosen->engine, DEVICE_OPTIONS);
}

static ts_status report_bandwidth(ts_suite *suite) {
    double bytes_per_second;
    TS_TRY(ts_measure_bandwidth(suite->device, &bytes_per_second));
    ts_scoreboard_say(&suite->board, "%-40s %10s %7.3f", suite->name, "-", bytes_per_second / 1e12);
    return TS_OK;
}

static void run_cases(ts_suite *suite) {
    if (ts_suite_begin(suite, "bandwidth")) {
        ts_suite_end_series(suite, report_bandwidth(suite));
    }
    ts_tree_cases(suite);
    ts_path_cases(suite);
    ts_sample_cases(suite);
    ts_sum_cases(suite);
    ts_gemm_cases(suite);
    ts_expert_cases(suite);
    ts_attention_cases(suite);
}

static ts_status check_only(const char *texts) {
    while (texts != NULL) {
        int bytes = (int)strcspn(texts, ",");
        char text[TS_CASE_NAME_BYTES + 1]; /* if it is cut short, it is still longer than any name */
        snprintf(text, sizeof text, "%.*s", bytes, texts);
        ts_suite counting = {.only = text};
        run_cases(&counting);
        if (bytes == 0 || counting.matches == 0) {
            return TS_FAIL(TS_INVALID, "--only: '%.*s' names no case; see --help", bytes, texts);
        }
        texts = texts[bytes] == ',' ? texts + bytes + 1 : NULL;
    }
    return TS_OK;
}

static ts_status run(ts_suite *suite, const settings *chosen) {
    double start = ts_clock_seconds();
    ts_device_options options = ts_engine_options_device(&chosen->engine);
    TS_TRY(ts_suite_start(suite, &options));
    ts_scoreboard_say(&suite->board, "%s%s%s", ts_device_describe(suite->device)->name,
                      options.portable ? ", portable kernels" : "", options.sm120_limits ? ", sm_120's limits" : "");
    ts_scoreboard_heading(&suite->board);
    run_cases(suite);
    ts_scoreboard_summarize(&suite->board);
    ts_scoreboard_say(&suite->board, "%zu timed and %d failed, in %.1f s", json_object_size(suite->board.times),
                      suite->failures, ts_clock_seconds() - start);
    if (chosen->json) {
        TS_TRY(ts_json_print(json_incref(suite->board.times)));
    } else if (ferror(stdout)) {
        return TS_FAIL(TS_UNAVAILABLE, "standard output cannot be written");
    }
    return suite->failures == 0 ? TS_OK
                                : TS_FAIL(TS_INTERNAL, "%d of the cases failed; see the table", suite->failures);
}

int ts_bench_kernels(int argc, char **argv) {
    settings chosen = {0};
    ts_options options = {.usage = "treespec bench kernels [options]",
                          .about = "Checks each kernel against a reference at Kimi K2.6's shapes, then times it.\n\n"
                                   "Cases:\n"
                                   "  bandwidth\n"
                                   "  tree/top_k, build, top_k_and_build, accept, compact\n"
                                   "  sample/plain|min_p|top_k|top_p|penalties|top_logprobs|all|draft_noise/rowsN\n"
                                   "  sum/rowsN\n"
                                   "  dense/OUTPUTSxINPUTS/rowsN, and cublas/ the same\n"
                                   "  drafter/int8|int4/OUTPUTSxINPUTS/rows8\n"
                                   "  moe/widthW/rowsN\n"
                                   "  mla/headsH/prefixP/batchB/rowsN"};
    add_options(&options, &chosen);
    int exit_code;
    if (!ts_options_read(&options, argc, argv, &exit_code)) {
        return exit_code;
    }
    if (check_only(chosen.only) != TS_OK) {
        return ts_process_usage_error();
    }
    ts_suite suite = {.only = chosen.only};
    ts_status status = ts_scoreboard_open(&suite.board, chosen.json ? stderr : stdout, chosen.peers);
    if (status == TS_NOT_FOUND) {
        exit_code = ts_process_usage_error();
    } else {
        exit_code = ts_process_exit_code(status == TS_OK ? run(&suite, &chosen) : status);
    }
    ts_suite_stop(&suite);
    ts_scoreboard_close(&suite.board);
    return exit_code;
}
