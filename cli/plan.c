/* treespec plan: what the services would need of their devices, from the models' configs alone. */
#include "cli/commands.h"
#include "cli/plan_report.h"
#include "cli/process.h"
#include "common/hub/models.h"
#include "common/rpc/messages/verify_messages.h"
#include "verifier_svc/engine/engine.h"

static const char *const DEVICES[] = {"cuda", "cpu", NULL};
static const ts_device_kind DEVICE_KINDS[] = {TS_DEVICE_CUDA, TS_DEVICE_CPU};

typedef struct plan_options {
    ts_options table;
    ts_engine_options engine;
    size_t device_bytes; /* 0 if it is for a GPU to say */
    int device, max_sequences;
    bool json;
} plan_options;

/* Those that change a plan. */
static void add_engine_options(plan_options *to) {
    static const char *const NAMES[] = {
        "drafter",      "drafter-bits",     "ranks", "dtype", "gpu", "cache-tokens", "cache-dtype",
        "cache-states", "portable-kernels", NULL};
    ts_engine_options_add_named(&to->table, &to->engine, NAMES);
}

static void declare_options(plan_options *to) {
    *to = (plan_options){.max_sequences = TS_DEFAULT_MAX_SEQUENCES};
    to->table.usage = "treespec plan MODEL --ranks N --gpu-memory SIZE [options]";
    to->table.operand = "model";
    to->table.about = "Says what each device would hold and how many tokens fit. It needs no weights and no GPU.";
    const ts_option own[] = {
        {"model", "PATH", "the target: a hub name, a folder, a KDTR model bundle or a config's JSON file",
         TS_OPTION_STRING, .to.string = &to->engine.model},
        {"gpu-memory", "SIZE", "each device's memory, such as 97250MiB; by default, what is free on --gpu",
         TS_OPTION_SIZE, .to.size = &to->device_bytes, .min = 1},
        {"device", NULL, "the kind of device to plan for", TS_OPTION_CHOICE, .to.integer = &to->device,
         .choices = DEVICES},
        {"max-sequences", "N", "sequences open at once on the verifier", TS_OPTION_INT,
         .to.integer = &to->max_sequences, .min = 1, .max = TS_MAX_BATCH_TREES},
        {"json", NULL, "print one JSON object instead of a table", TS_OPTION_FLAG, .to.flag = &to->json},
    };
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        ts_options_add(&to->table, own[i]);
    }
    add_engine_options(to);
}

static ts_status ask_gpu_for_memory(plan_options *options) {
    if (DEVICE_KINDS[options->device] != TS_DEVICE_CUDA) {
        return TS_FAIL(TS_INVALID, "--gpu-memory is needed with --device cpu, as the memory of each process");
    }
    ts_device *gpu;
    if (ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CUDA, .gpu = options->engine.gpu}, &gpu) != TS_OK) {
        return TS_FAIL(TS_INVALID, "--gpu-memory is needed where no GPU answers: %s", ts_error_message());
    }
    /* This process's own runtime has already been taken from what is free. */
    options->device_bytes = ts_device_free_bytes(gpu) + ts_runtime_bytes(TS_DEVICE_CUDA, 1);
    ts_device_destroy(gpu);
    return TS_OK;
}

static int fewest_ranks_that_fit(const ts_planner *planner, const plan_options *options,
                                 const ts_service_plan *failed) {
    size_t weight_bytes = 0;
    for (int rank = 0; rank < failed->count; rank++) {
        weight_bytes += failed->devices[rank].model.weight_bytes;
    }
    for (int ranks = failed->count + 1; ranks <= TS_MAX_RANKS; ranks++) {
        ts_service_plan plan;
        bool holds_weights = (size_t)ranks * options->device_bytes >= weight_bytes; /* else not worth planning */
        if (!holds_weights || ts_plan_verifier(planner, ranks, options->max_sequences, &plan) != TS_OK) {
            continue;
        }
        ts_plan_fit(planner, options->device_bytes, &plan);
        if (plan.cache_tokens > 0) {
            return ranks;
        }
    }
    return 0;
}

static ts_status plan_and_print(ts_planner *planner, const plan_options *options) {
    TS_TRY(ts_planner_open(planner, &options->engine, DEVICE_KINDS[options->device], true));
    ts_plan_report report = {.device_bytes = options->device_bytes, .dtype = planner->dtype};
    if (ts_engine_options_draft_weights(&options->engine) != NULL) {
        TS_TRY(ts_plan_drafter(planner, 0, &report.drafter));
        ts_plan_fit(planner, options->device_bytes, &report.drafter);
    }
    TS_TRY(ts_plan_verifier(planner, options->engine.ranks, options->max_sequences, &report.verifier));
    ts_plan_fit(planner, options->device_bytes, &report.verifier);
    if (report.verifier.cache_tokens == 0) {
        report.fewest_ranks = fewest_ranks_that_fit(planner, options, &report.verifier);
    }
    return options->json ? ts_plan_print_json(&report) : ts_plan_print_table(&report);
}

int ts_command_plan(int argc, char **argv) {
    plan_options options;
    declare_options(&options);
    int exit_code;
    if (!ts_options_read(&options.table, argc, argv, &exit_code)) {
        return exit_code;
    }
    ts_status status = ts_hub_resolve_configs(&options.engine);
    if (status != TS_OK) {
        return ts_process_model_error(status);
    }
    if (options.device_bytes == 0 && ask_gpu_for_memory(&options) != TS_OK) {
        return ts_process_usage_error();
    }
    ts_planner planner;
    status = plan_and_print(&planner, &options);
    ts_planner_close(&planner);
    return ts_process_exit_code(status);
}
