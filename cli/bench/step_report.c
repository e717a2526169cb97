#include "cli/bench/step_report.h"

#include "cli/json_output.h"
#include "cli/process.h"

#include <stdarg.h>
#include <string.h>

static const char *const CONDITIONS[] = {[TS_SUMS_NONE] = "random weights, collectives left out",
                                         [TS_SUMS_LINK] = "random weights, one rank's sums to host memory and back",
                                         [TS_SUMS_REAL] = "random weights, all ranks running"};
static const double LEAST_SPREAD = 0.9; /* of the experts that uniform routing would touch */

__attribute__((format(printf, 2, 3))) static ts_status say(const ts_step_run *run, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!ts_step_leads(run)) {
        return TS_OK;
    }
    if (run->settings->json) {
        fputs(text, stderr);
        return TS_OK;
    }
    return ts_process_write(text, strlen(text));
}

static ts_status stored(int jansson_result) {
    return jansson_result == 0 ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of host memory for the report");
}

ts_status ts_step_report_start(ts_step_run *run) {
    const ts_device_info *device = ts_device_describe(run->device);
    const ts_step_settings *settings = run->settings;
    const char *dtype = ts_dtype_name(run->models.dtype);
    const char *conditions = CONDITIONS[settings->sums];
    run->report = json_pack("{ss ss ss ss sb sb sf si sn s[] sn s[] s[]}", "conditions", conditions, "routing",
                            settings->correlated ? "correlated" : "uniform", "device", device->name, "dtype", dtype,
                            "sm120_limits", settings->engine.sm120_limits, "portable_kernels",
                            settings->engine.portable_kernels, "bytes_per_second", run->bandwidth, "repeats",
                            settings->repeats, "target", "steps", "prefill", "drafter_rounds", "rounds");
    TS_TRY(stored(run->report == NULL));
    return say(run, "%s%s in %s, reading %.3g TB/s; %s%s\n", device->name,
               settings->engine.sm120_limits ? " within sm_120's limits" : "", dtype, run->bandwidth / 1e12, conditions,
               settings->correlated ? ", correlated routing" : "");
}

ts_status ts_step_report_target(ts_step_run *run, size_t weight_bytes, const char *kernels, int taps,
                                size_t prefetch_bytes) {
    const ts_step_settings *settings = run->settings;
    const ts_target_config *config = &run->models.config;
    json_t *target = json_pack("{si si si si si sI ss si sI}", "rank", settings->rank, "ranks", settings->engine.ranks,
                               "layers", run->layers, "model_layers", config->decoder.layers, "experts",
                               config->decoder.moe.experts, "weight_bytes", (json_int_t)weight_bytes, "kernels",
                               kernels, "projected_taps", taps, "prefetch_bytes", (json_int_t)prefetch_bytes);
    TS_TRY(stored(json_object_set_new(run->report, "target", target)));
    return say(run,
               "Target: rank %d of %d, %s%d of %d layers, %.3g GB of weights, %s kernels, %d projected taps, %.0f MB "
               "prefetched\n",
               settings->rank, settings->engine.ranks, run->layers < config->decoder.layers ? "cut to " : "",
               run->layers, config->decoder.layers, (double)weight_bytes / 1e9, kernels, taps,
               (double)prefetch_bytes / 1e6);
}

/* One operation's part in one run. */
typedef struct share {
    long calls;
    double seconds, bytes;
    double bytes_per_second;
} share;

static share share_of(const ts_step_measurement *measured, int index) {
    const ts_trace_operation *operation = &measured->totals->operations[index];
    share part = {.calls = operation->timed_calls / measured->timed_runs,
                  .seconds = operation->seconds / measured->timed_runs,
                  .bytes = operation->bytes / measured->counted_runs};
    part.bytes_per_second = part.seconds > 0 ? part.bytes / part.seconds : 0;
    return part;
}

static ts_status say_operations(const ts_step_run *run, const ts_step_measurement *measured) {
    TS_TRY(
        say(run, "    %-28s %6s %10s %10s %10s %6s\n", "operation", "calls", "us a call", "us in all", "MB", "TB/s"));
    double seconds = 0;
    for (int i = 0; i < measured->totals->count; i++) {
        share part = share_of(measured, i);
        char traffic[32] = "";
        if (part.bytes > 0) {
            snprintf(traffic, sizeof traffic, " %10.1f %6.2f", part.bytes / 1e6, part.bytes_per_second / 1e12);
        }
        TS_TRY(say(run, "    %-28s %6ld %10.2f %10.1f%s\n", measured->totals->operations[i].name, part.calls,
                   part.seconds * 1e6 / (double)part.calls, part.seconds * 1e6, traffic));
        seconds += part.seconds;
    }
    return say(run, "    %-46s %10.1f\n", "all, traced, by the device's clock", seconds * 1e6);
}

static json_t *operations_json(const ts_step_measurement *measured) {
    json_t *list = json_array();
    for (int i = 0; i < measured->totals->count; i++) {
        share part = share_of(measured, i);
        list = ts_json_appended(list, json_pack("{ss sI sf sI sf}", "name", measured->totals->operations[i].name,
                                                "calls", (json_int_t)part.calls, "seconds", part.seconds, "bytes",
                                                (json_int_t)part.bytes, "bytes_per_second", part.bytes_per_second));
    }
    return list;
}

/* Ends the case's line. */
static ts_status report_experts(const ts_step_run *run, json_t *entry, const ts_trace_totals *totals) {
    if (totals->routings == 0) {
        return say(run, "\n");
    }
    double touched = totals->touched_experts / (double)totals->routings;
    double expected = totals->expected_experts / (double)totals->routings;
    bool spreads = touched >= LEAST_SPREAD * expected;
    json_t *experts = json_pack("{sf sf sf sb}", "touched", touched, "expected", expected, "worst_layer_ratio",
                                totals->worst_spread, "spreads", spreads);
    TS_TRY(stored(json_object_set_new(entry, "experts", experts)));
    TS_TRY(say(run, "; %.1f experts a layer (uniform %.1f)\n", touched, expected));
    return spreads || run->settings->correlated
               ? TS_OK
               : say(run, "Warning: routing touched only %.0f%% of the experts expected, which flatters this time\n",
                     100 * touched / expected);
}

/* Goes on with a line that has been begun, and with an entry that the report already holds. */
static ts_status report_case(const ts_step_run *run, json_t *entry, const ts_step_measurement *measured) {
    double floor_seconds = measured->bytes / run->bandwidth;
    double ratio = measured->seconds / floor_seconds;
    json_t *figures = json_pack("{sf sf sI sf sf so}", "seconds", measured->seconds, "least_seconds",
                                measured->least_seconds, "bytes", (json_int_t)measured->bytes, "floor_seconds",
                                floor_seconds, "ratio_to_floor", ratio, "operations", operations_json(measured));
    TS_TRY(stored(json_object_update_new(entry, figures)));
    TS_TRY(say(run, "%8.3f ms; %7.3f GB, floor %7.3f ms, %.2fx the floor", measured->seconds * 1e3,
               measured->bytes / 1e9, floor_seconds * 1e3, ratio));
    TS_TRY(report_experts(run, entry, measured->totals));
    return run->settings->operations ? say_operations(run, measured) : TS_OK;
}

ts_status ts_step_report_step(ts_step_run *run, int rows, int context, const ts_step_measurement *measured) {
    json_t *entry = json_pack("{si si}", "rows", rows, "context", context);
    TS_TRY(stored(json_array_append_new(json_object_get(run->report, "steps"), entry)));
    TS_TRY(say(run, "Step, context %d, rows %3d: ", context, rows));
    return report_case(run, entry, measured);
}

ts_status ts_step_report_prefill(ts_step_run *run, const ts_step_measurement *measured) {
    const ts_step_settings *settings = run->settings;
    double speed = settings->prefill / measured->seconds;
    json_t *entry =
        json_pack("{si si sf}", "tokens", settings->prefill, "chunk", run->prefill_chunk, "tokens_per_second", speed);
    TS_TRY(stored(json_object_set_new(run->report, "prefill", entry)));
    TS_TRY(
        say(run, "Prefill, %d tokens in steps of %d: %.0f tokens/s, ", settings->prefill, run->prefill_chunk, speed));
    return report_case(run, entry, measured);
}

ts_status ts_step_report_round(ts_step_run *run, ts_step_round round, const ts_step_measurement *measured) {
    json_t *entry = json_pack("{si si si si si}", "context", round.context, "bits", round.bits, "accepted_rows",
                              round.accepted_rows, "budget", run->settings->budget, "nodes", round.nodes);
    TS_TRY(stored(json_array_append_new(json_object_get(run->report, "drafter_rounds"), entry)));
    TS_TRY(say(run, "Drafter's round, context %d, %2d bits, budget %d: ", round.context, round.bits,
               run->settings->budget));
    return report_case(run, entry, measured);
}

static double figure(const json_t *entry, const char *key) {
    return json_number_value(json_object_get(entry, key));
}

/* The last of the drafter's rounds at that context, or NULL. */
static const json_t *draft_at(const ts_step_run *run, double context) {
    const json_t *drafts = json_object_get(run->report, "drafter_rounds");
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(drafts); i++) {
        found = figure(json_array_get(drafts, i), "context") == context ? json_array_get(drafts, i) : found;
    }
    return found;
}

ts_status ts_step_report_rounds(ts_step_run *run) {
    const json_t *steps = json_object_get(run->report, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        int rows = (int)figure(step, "rows");
        int context = (int)figure(step, "context");
        const json_t *draft = draft_at(run, context);
        if (rows > 1 && draft != NULL) {
            double seconds = figure(step, "seconds") + figure(draft, "seconds");
            json_t *entry = json_pack("{si si sf}", "rows", rows, "context", context, "seconds", seconds);
            TS_TRY(stored(json_array_append_new(json_object_get(run->report, "rounds"), entry)));
            TS_TRY(say(run, "Draft and step, context %d, rows %3d: %8.3f ms\n", context, rows, seconds * 1e3));
        }
    }
    return TS_OK;
}
