/* The target's cases: steps over trees, and a prompt. */
#include "cli/bench/step_report.h"
#include "kernels/base/arithmetic.h"
#include "kernels/math/noise.h"
#include "verifier_svc/engine/engine.h"
#include "verifier_svc/engine/target.h"

#include <math.h>
#include <stdlib.h>

enum {
    MAX_DEPTH = 15
};

typedef struct target_bench {
    ts_step_run *run;
    ts_ranks ranks;
    ts_engine *engine;
    ts_taps taps;
    ts_range own_tokens; /* of --rank. With no sum over ranks, any other token would embed to zero. */
    ts_kv_sequence sequence;
    int32_t *tokens; /* [the most rows of a step] */
    int32_t parents[TS_MAX_TREE_NODES];
    int rows, context; /* of the case in hand */
    int outputs;       /* of the last step */
} target_bench;

/* Neighbouring tokens have unrelated weights, and a run of them has no repeats unless it must. */
static void draw_tokens(target_bench *bench, uint64_t seed, int rows) {
    uint64_t count = bench->own_tokens.count;
    uint64_t start = ts_mix64(seed) % count;
    for (int row = 0; row < rows; row++) {
        bench->tokens[row] = bench->own_tokens.first + (int32_t)((start + row) % count);
    }
}

/* Half the nodes continue the branch of the one before, and the rest start a branch anywhere. */
static void draw_parents(int32_t *parents, uint64_t seed, int rows) {
    int depths[TS_MAX_TREE_NODES] = {0};
    parents[0] = -1;
    for (int node = 1; node < rows; node++) {
        seed = ts_mix64(seed);
        int parent = seed % 2 == 0 ? node - 1 : (int)(seed / 2 % node);
        parents[node] = depths[parent] < MAX_DEPTH ? parent : parents[parent];
        depths[node] = depths[parents[node]] + 1;
    }
}

static ts_status step(target_bench *bench, ts_step_item item) {
    item.sequence = &bench->sequence;
    item.tokens = bench->tokens;
    bench->outputs = item.outputs;
    ts_step_result result;
    TS_TRY(ts_engine_step(bench->engine, &bench->taps, &item, 1, &result));
    bool has_token = item.outputs > 0 && ts_step_leads(bench->run);
    return has_token ? ts_step_check_finite("target", &result.path[result.length - 1].next.logprob, 1) : TS_OK;
}

static ts_status run_tree(void *context, int repeat, int piece) {
    target_bench *bench = context;
    uint64_t seed = ts_noise_key(repeat, piece);
    draw_tokens(bench, seed, bench->rows);
    draw_parents(bench->parents, seed, bench->rows);
    bench->sequence.length = bench->context;
    return step(bench, (ts_step_item){.parents = bench->parents, .rows = bench->rows, .outputs = bench->rows});
}

static ts_status run_prompt(void *context, int repeat, int piece) {
    target_bench *bench = context;
    const ts_step_settings *settings = bench->run->settings;
    bench->sequence.length = piece * bench->run->prefill_chunk;
    int left = settings->prefill - bench->sequence.length;
    int rows = ts_min(left, bench->run->prefill_chunk);
    draw_tokens(bench, ts_noise_key(repeat, piece), rows);
    return step(bench, (ts_step_item){.rows = rows, .outputs = rows == left});
}

static ts_status check_logits(void *context) {
    const target_bench *bench = context;
    size_t count = (size_t)bench->outputs * ts_engine_config(bench->engine)->vocabulary;
    float *logits = malloc(count * sizeof *logits);
    if (logits == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    ts_status status = ts_engine_read_logits(bench->engine, 0, logits);
    status = status == TS_OK ? ts_step_check_finite("target", logits, count) : status;
    free(logits);
    return status;
}

static ts_status time_cases(target_bench *bench) {
    ts_step_run *run = bench->run;
    const ts_step_settings *settings = run->settings;
    ts_step_measurement measured;
    for (int c = 0; c < settings->contexts.count; c++) {
        for (int r = 0; r < settings->rows.count; r++) {
            bench->context = settings->contexts.values[c];
            bench->rows = settings->rows.values[r];
            TS_TRY(ts_step_measure(run, &(ts_step_work){run_tree, check_logits, bench, .pieces = 1}, &measured));
            TS_TRY(ts_step_report_step(run, bench->rows, bench->context, &measured));
        }
    }
    if (settings->prefill == 0) {
        return TS_OK;
    }
    int pieces = ts_ceil_div(settings->prefill, run->prefill_chunk);
    TS_TRY(ts_step_measure(run, &(ts_step_work){run_prompt, check_logits, bench, pieces, .is_long = true}, &measured));
    return ts_step_report_prefill(run, &measured);
}

/* The drafter's taps, projected by any `fc` of its own. A target that is cut short gives as many from its last layers.
 */
static ts_status choose_taps(const ts_step_run *run, ts_taps *taps) {
    if (run->draft.taps.count == 0) {
        return TS_OK;
    }
    *taps = run->draft.taps;
    taps->projected = run->models.drafter != NULL;
    if (taps->count > run->layers) {
        return TS_FAIL(TS_INVALID, "--layers is %d, but the drafter taps %d layers", run->layers, taps->count);
    }
    for (int tap = 0; run->layers < run->models.config.decoder.layers && tap < taps->count; tap++) {
        taps->layers[tap] = run->layers - taps->count + tap;
    }
    return TS_OK;
}

/* Real ranks must take the same steps. */
static ts_status take_least(const target_bench *bench, int *value) {
    int all[TS_MAX_RANKS];
    if (bench->run->group != NULL) {
        TS_TRY(ts_collective_share(bench->ranks.collective, all, value, sizeof *value));
        for (int rank = 0; rank < bench->ranks.count; rank++) {
            *value = ts_min(*value, all[rank]);
        }
    }
    return TS_OK;
}

/* As a verifier with nobody decoding would, unless --prefill-chunk says otherwise. */
static ts_status size_steps(target_bench *bench, int tokens, ts_memory_plan *plan, ts_model_limits *limits) {
    ts_step_run *run = bench->run;
    int wanted = run->settings->prefill_chunk;
    int rows = wanted > limits->max_rows ? TS_LARGE_STEP_ROWS : 0;
    if (wanted == 0) {
        rows = ts_memory_large_step_rows(plan, ts_step_available(run), tokens);
    }
    TS_TRY(take_least(bench, &rows));
    ts_memory_add_large_steps(plan, rows);
    limits->max_rows = ts_max(limits->max_rows, rows);
    int automatic = run->models.device.kind == TS_DEVICE_CUDA ? limits->max_rows : TS_SMALL_PREFILL_CHUNK;
    run->prefill_chunk = ts_min(wanted > 0 ? wanted : automatic, ts_engine_step_rows(limits, bench->taps.count));
    return TS_OK;
}

static ts_status connect_ranks(target_bench *bench) {
    ts_step_run *run = bench->run;
    const ts_step_settings *settings = run->settings;
    ts_sum_setup sums = {run->models.config.decoder.hidden, run->models.dtype, TS_SUM_PUSH, .patience_seconds = 1};
    if (run->group != NULL) {
        return ts_tp_group_connect(run->group, sums.width, sums.wire, &bench->ranks);
    }
    ts_ranks *ranks = &bench->ranks;
    *ranks = (ts_ranks){.rank = settings->rank, .count = settings->engine.ranks};
    TS_TRY(ranks->count > 1 ? ts_collective_create_absent(run->device, ranks->rank, ranks->count, &ranks->collective)
                            : TS_OK);
    return settings->sums == TS_SUMS_LINK ? ts_collective_link_locally(&ranks->collective, 1, &sums) : TS_OK;
}

/* With this correlation between rows' router logits, 16 rows touch 54% of the experts that independent ones would, at
 * Kimi K3's shape, which is what is reported of that model. A sum over the link adds up a rank's own columns, so it
 * multiplies what they share by the ranks, and the rest by their root. */
static void correlate_tokens(const target_bench *bench) {
    const float correlation = 0.55F;
    float terms = bench->run->settings->sums == TS_SUMS_LINK ? (float)bench->ranks.count : 1;
    ts_engine_correlate_tokens(bench->engine, sqrtf(correlation / (1 - correlation) / terms));
}

static ts_status load(target_bench *bench) {
    ts_step_run *run = bench->run;
    const ts_step_settings *settings = run->settings;
    int ranks = settings->engine.ranks;
    TS_TRY(choose_taps(run, &bench->taps));
    TS_TRY(connect_ranks(bench));
    ts_engine_setup setup = {.target = run->models.target,
                             .drafter = run->models.drafter,
                             .limits =
                                 ts_engine_limits_for(&settings->engine, run->models.dtype, TS_DEFAULT_MAX_SEQUENCES),
                             .ranks = bench->ranks,
                             .layers = run->layers};
    ts_memory_plan plan;
    TS_TRY(ts_engine_plan(&run->models.device, &setup, &plan));
    int tokens = ts_max(settings->contexts.largest + settings->rows.largest, settings->prefill);
    TS_TRY(size_steps(bench, tokens, &plan, &setup.limits));
    if (ts_step_fit(run, &plan, tokens, &setup.limits.cache_tokens) != TS_OK) {
        return TS_FAIL(TS_EXHAUSTED, "%s; try more --ranks, fewer --layers or a shorter --context", ts_error_message());
    }
    TS_TRY(ts_engine_create(run->device, &setup, &bench->engine));
    const char *kernels;
    TS_TRY(ts_engine_warm_up(bench->engine, &kernels));
    ts_prefetch_choice prefetch = {0};
    TS_TRY(ranks > 1 ? ts_engine_choose_prefetch(bench->engine, &prefetch) : TS_OK);
    if (settings->correlated) {
        correlate_tokens(bench);
    }
    ts_engine_fill_cache(bench->engine, 1);
    TS_TRY(ts_page_pool_reserve(ts_engine_pages(bench->engine), &bench->sequence, tokens));
    bench->own_tokens = ts_target_tokens(&run->models.config, settings->rank, ranks);
    bench->tokens = malloc(setup.limits.max_rows * sizeof *bench->tokens);
    if (bench->tokens == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    return ts_step_report_target(run, plan.weight_bytes, kernels, bench->taps.projected ? bench->taps.count : 0,
                                 prefetch.bytes);
}

ts_status ts_step_time_target(ts_step_run *run) {
    target_bench bench = {.run = run};
    ts_status status = load(&bench);
    status = status == TS_OK ? time_cases(&bench) : status;
    free(bench.tokens);
    if (status != TS_OK && run->group != NULL) {
        return status; /* Freeing would wait for the other ranks. */
    }
    if (bench.engine != NULL) {
        ts_page_pool_release(ts_engine_pages(bench.engine), &bench.sequence);
    }
    ts_engine_destroy(bench.engine);
    ts_collective_destroy(run->group == NULL ? bench.ranks.collective : NULL);
    return status;
}
