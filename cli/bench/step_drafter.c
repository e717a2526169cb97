/* The drafter's cases: a round, from the accepted features to the finished tree. */
#include "cli/bench/step_report.h"
#include "drafter_svc/drafters/dflash/dflash.h"
#include "kernels/base/arithmetic.h"
#include "kernels/math/noise.h"

#include <stdlib.h>

enum {
    ACCEPTED_ROWS = 4
};

typedef struct drafter_bench {
    ts_step_run *run;
    ts_dflash *dflash;
    ts_kv_sequence sequence;
    int accepted;
    void *features; /* [accepted, hidden], in the type that a verifier would send */
    float *logits;  /* [block - 1, vocabulary] */
    int context;    /* of the case in hand, before the accepted rows */
    int nodes;      /* of the last tree */
} drafter_bench;

static ts_status run_round(void *context, int repeat, int piece) {
    drafter_bench *bench = context;
    const ts_step_run *run = bench->run;
    bench->sequence.length = bench->context;
    ts_context_item accepted = {&bench->sequence, bench->features, run->models.dtype, bench->accepted,
                                .projected = true};
    TS_TRY(ts_dflash_extend(bench->dflash, &accepted, 1));
    int32_t anchor = (int32_t)(ts_noise_key(repeat, piece) % run->models.config.vocabulary);
    ts_draft_tree tree;
    TS_TRY(ts_dflash_draft(bench->dflash, &(ts_draft_item){&bench->sequence, anchor, .budget = run->settings->budget},
                           1, &tree));
    bench->nodes = tree.nodes;
    return TS_OK;
}

static size_t logit_count(const ts_step_run *run) {
    return (size_t)(run->draft.block - 1) * run->models.config.vocabulary;
}

static ts_status check_logits(void *context) {
    const drafter_bench *bench = context;
    TS_TRY(ts_dflash_read_logits(bench->dflash, 0, bench->logits));
    return ts_step_check_finite("drafter", bench->logits, logit_count(bench->run));
}

static ts_status allocate_buffers(drafter_bench *bench) {
    const ts_step_run *run = bench->run;
    size_t count = (size_t)bench->accepted * run->draft.hidden;
    size_t element = ts_dtype_size(run->models.dtype);
    bench->features = malloc(count * element);
    bench->logits = malloc(logit_count(run) * sizeof *bench->logits);
    if (bench->features == NULL || bench->logits == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    for (size_t i = 0; i < count; i++) {
        float value = (float)(ts_mix64(i) >> 40) * 0x1p-23F - 1.0F;
        ts_convert((char *)bench->features + i * element, run->models.dtype, &value, TS_F32, 1);
    }
    return TS_OK;
}

static ts_status load(drafter_bench *bench, int bits) {
    const ts_step_run *run = bench->run;
    ts_dflash_setup setup = {.drafter = run->models.drafter,
                             .config = &run->draft,
                             .target = run->models.target,
                             .target_config = &run->models.config,
                             .limits = ts_dflash_limits(run->models.dtype),
                             .weight_bits = bits};
    ts_memory_plan plan;
    TS_TRY(ts_dflash_plan(&run->models.device, &setup, &plan));
    int tokens = run->settings->contexts.largest + bench->accepted + run->draft.block;
    if (ts_step_fit(run, &plan, tokens, &setup.limits) != TS_OK) {
        return TS_FAIL(TS_EXHAUSTED, "for the drafter, %s", ts_error_message());
    }
    TS_TRY(ts_dflash_create(run->device, &setup, &bench->dflash));
    ts_dflash_fill_cache(bench->dflash, 1);
    TS_TRY(ts_page_pool_reserve(ts_dflash_pages(bench->dflash), &bench->sequence, tokens));
    return allocate_buffers(bench);
}

static ts_status time_cases(drafter_bench *bench, int bits) {
    ts_step_run *run = bench->run;
    const ts_number_list *contexts = &run->settings->contexts;
    for (int i = 0; i < contexts->count; i++) {
        bench->context = contexts->values[i];
        ts_step_measurement measured;
        TS_TRY(ts_step_measure(run, &(ts_step_work){run_round, check_logits, bench, .pieces = 1}, &measured));
        ts_step_round round = {bench->context, bits, bench->accepted, bench->nodes};
        TS_TRY(ts_step_report_round(run, round, &measured));
    }
    return TS_OK;
}

static ts_status time_with_bits(ts_step_run *run, int bits) {
    drafter_bench bench = {.run = run, .accepted = ts_min(ACCEPTED_ROWS, run->draft.block)};
    ts_status status = load(&bench, bits);
    status = status == TS_OK ? time_cases(&bench, bits) : status;
    if (bench.dflash != NULL) {
        ts_page_pool_release(ts_dflash_pages(bench.dflash), &bench.sequence);
    }
    free(bench.features);
    free(bench.logits);
    ts_dflash_destroy(bench.dflash);
    return status;
}

ts_status ts_step_time_drafter(ts_step_run *run) {
    const ts_number_list *bits = &run->settings->drafter_bits;
    if (bits->count == 0) {
        return time_with_bits(run, ts_engine_options_drafter_bits(&run->settings->engine, run->models.dtype));
    }
    for (int i = 0; i < bits->count; i++) {
        TS_TRY(time_with_bits(run, bits->values[i]));
    }
    return TS_OK;
}
