/* The options of `treespec bench step`, and the order of its parts. */
#include "cli/bench/step.h"

#include "cli/bench/step_report.h"
#include "cli/json_output.h"
#include "cli/process.h"
#include "common/hub/models.h"
#include "drafter_svc/drafters/registry.h"
#include "kernels/base/arithmetic.h"
#include "kernels/profile/measure.h"

enum {
    ONLY_ALL,
    ONLY_TARGET,
    ONLY_DRAFTER,
};

static const char *const PARTS[] = {[ONLY_ALL] = "all", [ONLY_TARGET] = "target", [ONLY_DRAFTER] = "drafter", NULL};

static const char *const SUMS[] = {[TS_SUMS_NONE] = "none", [TS_SUMS_LINK] = "link", [TS_SUMS_REAL] = "real", NULL};
static const char *const ROUTINGS[] = {"uniform", "correlated", NULL};

static const ts_list_option ROWS = {"rows", TS_MAX_LIST_LENGTH, .min = 1, .max = TS_MAX_TREE_NODES};
static const ts_list_option CONTEXTS = {"context", TS_MAX_LIST_LENGTH, .min = 0, .max = TS_MAX_CONTEXT};
static const ts_list_option DRAFTER_BITS = {"drafter-bits", TS_MAX_LIST_LENGTH, .min = 4, .max = 16};

typedef struct step_options {
    ts_options table;
    ts_step_settings settings;
    const char *rows, *contexts, *drafter_bits;
    int only;
} step_options;

static void add_engine_options(step_options *to) {
    static const char *const NAMES[] = {
        "ranks",      "device",      "dtype",       "threads",     "gpu", "memory", "sm120-limits", "portable-kernels",
        "all-reduce", "draft-depth", "draft-width", "cache-dtype", NULL};
    ts_engine_options_add_named(&to->table, &to->settings.engine, NAMES);
}

static void declare_options(step_options *to) {
    *to = (step_options){
        .settings = {.prefill = 8192, .budget = 32, .repeats = 11}, .rows = "1,8,16,32,64", .contexts = "2048"};
    ts_step_settings *settings = &to->settings;
    to->table.usage = "treespec bench step --model PATH [options]";
    to->table.about = "Times the target's real step, prefill and the drafter's round, with random weights.";
    const ts_option own[] = {
        {"model", "PATH", "the target: a hub name, a folder, a KDTR model bundle or a config's JSON file",
         TS_OPTION_STRING, .to.string = &settings->engine.model},
        {"drafter", "PATH|mtp|none", "the same for a drafter, whose taps the target then projects", TS_OPTION_STRING,
         .to.string = &settings->engine.drafter},
        {"rank", "N", "which of --ranks to be; 0 has the most heads", TS_OPTION_INT, .to.integer = &settings->rank,
         .min = 0, .max = TS_MAX_RANKS - 1},
        {"sums", NULL, "link sends one rank's over the bus and back; real runs all ranks", TS_OPTION_CHOICE,
         .to.integer = &settings->sums, .choices = SUMS},
        {"routing", NULL, "correlated rows share experts as published models' do", TS_OPTION_CHOICE,
         .to.integer = &settings->correlated, .choices = ROUTINGS},
        {"rows", "LIST", "sizes of tree, root included", TS_OPTION_STRING, .to.string = &to->rows},
        {"context", "LIST", "tokens already in the cache", TS_OPTION_STRING, .to.string = &to->contexts},
        {"prefill", "TOKENS", "the length of the prompt to time; 0 for none", TS_OPTION_INT,
         .to.integer = &settings->prefill, .min = 0, .max = TS_MAX_CONTEXT},
        {"prefill-chunk", "N", "prompt tokens in one step", TS_OPTION_INT, .to.integer = &settings->prefill_chunk,
         .min = 1, .max = TS_LARGE_STEP_ROWS, .allows_auto = true},
        {"budget", "N", "nodes that the drafter builds, besides the root", TS_OPTION_INT,
         .to.integer = &settings->budget, .min = 1, .max = TS_MAX_TREE_NODES - 1},
        {"drafter-bits", "LIST", "any of 16, 8 and 4; by default, what the service uses", TS_OPTION_STRING,
         .to.string = &to->drafter_bits},
        {"only", NULL, "which model to load and time", TS_OPTION_CHOICE, .to.integer = &to->only, .choices = PARTS},
        {"layers", "N", "cut the target to this depth, for a small device; auto is all", TS_OPTION_INT,
         .to.integer = &settings->layers, .min = 1, .max = TS_MAX_LAYERS, .allows_auto = true},
        {"repeats", "N", "timed runs of each step and round; the median counts", TS_OPTION_INT,
         .to.integer = &settings->repeats, .min = 1, .max = 10000},
        {"operations", NULL, "print time by operation", TS_OPTION_FLAG, .to.flag = &settings->operations},
        {"json", NULL, "print one JSON object at the end, and the lines on standard error", TS_OPTION_FLAG,
         .to.flag = &settings->json},
    };
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        ts_options_add(&to->table, own[i]);
    }
    add_engine_options(to);
}

static ts_status check_options(step_options *options) {
    ts_step_settings *settings = &options->settings;
    TS_TRY(ts_number_list_read(ROWS, options->rows, &settings->rows));
    TS_TRY(ts_number_list_read(CONTEXTS, options->contexts, &settings->contexts));
    TS_TRY(ts_number_list_read(DRAFTER_BITS, options->drafter_bits, &settings->drafter_bits));
    for (int i = 0; i < settings->drafter_bits.count; i++) {
        int bits = settings->drafter_bits.values[i];
        if (bits != ts_next_power_of_two(bits)) {
            return TS_FAIL(TS_INVALID, "--drafter-bits takes 16, 8 and 4, not %d", bits);
        }
    }
    if (settings->rank >= settings->engine.ranks) {
        return TS_FAIL(TS_INVALID, "--rank is %d, but must be less than --ranks, which is %d", settings->rank,
                       settings->engine.ranks);
    }
    if (settings->sums != TS_SUMS_NONE && (settings->engine.ranks == 1 || settings->rank != 0)) {
        return TS_FAIL(TS_INVALID, "--sums %s needs --ranks of 2 or more, and no --rank", SUMS[settings->sums]);
    }
    bool has_drafter = ts_engine_options_draft_weights(&settings->engine) != NULL;
    if (options->only == ONLY_DRAFTER && !has_drafter) {
        return TS_FAIL(TS_INVALID, "--only drafter needs --drafter");
    }
    settings->times_target = options->only != ONLY_DRAFTER;
    settings->times_drafter = options->only != ONLY_TARGET && has_drafter;
    return TS_OK;
}

static ts_status open_models(ts_step_run *run) {
    const ts_step_settings *settings = run->settings;
    TS_TRY(ts_planner_open(&run->models, &settings->engine, ts_device_describe(run->device)->kind, true));
    const ts_target_config *config = &run->models.config;
    if (settings->layers > config->decoder.layers) {
        return TS_FAIL(TS_INVALID, "--layers is %d, but the model has %d", settings->layers, config->decoder.layers);
    }
    run->layers = settings->layers > 0 ? settings->layers : config->decoder.layers;
    ts_drafter_setup setup = ts_planner_drafter_setup(&run->models);
    return ts_engine_options_draft_weights(&settings->engine) != NULL
               ? ts_drafter_for(&setup)->describe(&setup, &run->draft)
               : TS_OK;
}

static ts_status run_parts(ts_step_run *run) {
    const ts_step_settings *settings = run->settings;
    ts_device_options device = ts_engine_options_device(&settings->engine);
    TS_TRY(run->group != NULL ? ts_tp_group_open_device(run->group, &run->device)
                              : ts_device_create(&device, &run->device));
    TS_TRY(open_models(run));
    TS_TRY(ts_measure_bandwidth(run->device, &run->bandwidth));
    TS_TRY(ts_trace_create(run->device, &run->trace));
    TS_TRY(ts_step_report_start(run));
    /* The smaller comes first, since work is slower for a while after many gigabytes have been freed. */
    TS_TRY(settings->times_drafter && ts_step_leads(run) ? ts_step_time_drafter(run) : TS_OK);
    TS_TRY(settings->times_target ? ts_step_time_target(run) : TS_OK);
    TS_TRY(ts_step_report_rounds(run));
    return settings->json && ts_step_leads(run) ? ts_json_print(json_incref(run->report)) : TS_OK;
}

static void close_run(ts_step_run *run) {
    json_decref(run->report);
    ts_trace_destroy(run->trace);
    ts_planner_close(&run->models);
}

/* It returns in each rank's process. After a fault, devices may be waiting for each other, so nothing is freed. */
static int run_all_ranks(ts_step_run *run) {
    const ts_engine_options *engine = &run->settings->engine;
    const ts_tp_group_options one_host = {.local_ranks = engine->ranks};
    ts_status status = ts_tp_group_form(engine, &one_host, &run->group);
    status = status == TS_OK ? run_parts(run) : status;
    if (status == TS_OK) {
        close_run(run);
        status = ts_step_leads(run) ? TS_OK : ts_tp_group_follow(run->group);
    }
    ts_tp_group_conclude(run->group, status);
    return ts_tp_group_leave(run->group);
}

int ts_bench_step(int argc, char **argv) {
    step_options options;
    declare_options(&options);
    int exit_code;
    if (!ts_options_read(&options.table, argc, argv, &exit_code)) {
        return exit_code;
    }
    ts_status status = ts_hub_resolve_configs(&options.settings.engine);
    if (status != TS_OK) {
        return ts_process_model_error(status);
    }
    if (check_options(&options) != TS_OK) {
        return ts_process_usage_error();
    }
    ts_step_run run = {.settings = &options.settings};
    if (options.settings.sums == TS_SUMS_REAL) {
        return run_all_ranks(&run);
    }
    exit_code = ts_process_exit_code(run_parts(&run));
    close_run(&run);
    ts_device_destroy(run.device);
    return exit_code;
}
