/* The drafter's cases: a round, from the accepted features to the finished tree. */
#include "cli/bench/step_report.h"
#include "drafter_svc/drafters/registry.h"
#include "kernels/base/arithmetic.h"
#include "kernels/math/noise.h"

#include <stdlib.h>

enum {
    ACCEPTED_ROWS = 4
};

typedef struct drafter_bench {
    ts_step_run *run;
    const ts_drafter_kind *kind;
    ts_drafter *drafter;
    ts_draft_seq *seq;
    ts_buffer text; /* zeros, and then the root */
    int accepted;
    void *features; /* [accepted, hidden], in the type that a verifier would send */
    float *logits;  /* [max_depth, vocabulary] */
    int context;    /* of the case in hand, before the accepted rows */
    int nodes;      /* of the last tree */
} drafter_bench;

static ts_status run_round(void *context, int repeat, int piece) {
    drafter_bench *bench = context;
    const ts_step_run *run = bench->run;
    int flushed;
    int root = bench->context + bench->accepted;
    bench->text.bytes = (root + 1) * sizeof(int32_t);
    ((int32_t *)bench->text.data)[root] = (int32_t)(ts_noise_key(repeat, piece) % run->models.config.vocabulary);
    TS_TRY(bench->kind->pretend(bench->drafter, bench->seq, bench->context));
    TS_TRY(bench->kind->append(bench->drafter, bench->seq, bench->features, bench->accepted));
    TS_TRY(bench->kind->flush(bench->drafter, &bench->seq, 1, &flushed));
    ts_draft_query query = {bench->seq, .budget = run->settings->budget};
    ts_draft_tree tree;
    TS_TRY(bench->kind->propose(bench->drafter, &query, 1, NULL, &tree));
    bench->nodes = tree.nodes;
    return TS_OK;
}

static size_t logit_count(const ts_step_run *run) {
    return (size_t)run->draft.max_depth * run->models.config.vocabulary;
}

static ts_status check_logits(void *context) {
    const drafter_bench *bench = context;
    if (bench->kind->read_logits == NULL) {
        return bench->nodes > 1 ? TS_OK : TS_FAIL(TS_INTERNAL, "the drafter's logits are not finite");
    }
    TS_TRY(bench->kind->read_logits(bench->drafter, bench->logits));
    return ts_step_check_finite("drafter", bench->logits, logit_count(bench->run));
}

static ts_status allocate_buffers(drafter_bench *bench) {
    const ts_step_run *run = bench->run;
    size_t count = (size_t)bench->accepted * run->models.config.decoder.hidden;
    size_t element = ts_dtype_size(run->models.dtype);
    bench->features = malloc(count * element);
    bench->logits = malloc(logit_count(run) * sizeof *bench->logits);
    bench->text.data = calloc(run->settings->contexts.largest + bench->accepted + 1, sizeof(int32_t));
    if (bench->text.data == NULL || bench->features == NULL || bench->logits == NULL) {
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
    ts_drafter_setup setup = ts_planner_drafter_setup(&run->models);
    setup.device = run->device;
    setup.weight_bits = bits;
    ts_memory_plan plan;
    TS_TRY(ts_drafter_plan(&run->models.device, &setup, &plan));
    int context = run->settings->contexts.largest + bench->accepted;
    if (ts_step_fit(run, &plan, context + run->draft.draft_rows, &setup.cache_tokens) != TS_OK) {
        return TS_FAIL(TS_EXHAUSTED, "for the drafter, %s", ts_error_message());
    }
    TS_TRY(bench->kind->create(&setup, &bench->drafter));
    bench->kind->fill_cache(bench->drafter);

    TS_TRY(allocate_buffers(bench));
    bool has_taps = run->draft.taps.count > 0;
    size_t row_bytes = has_taps ? run->models.config.decoder.hidden * ts_dtype_size(setup.dtype) : 0;
    ts_draft_seq form = {&bench->text, TS_MAX_CONTEXT, {setup.dtype, row_bytes, .projected = has_taps}, 0};
    return bench->kind->open(bench->drafter, &form, 0, &bench->seq, &(int){0});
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
    ts_drafter_setup setup = ts_planner_drafter_setup(&run->models);
    drafter_bench bench = {
        .run = run, .kind = ts_drafter_for(&setup), .accepted = ts_min(ACCEPTED_ROWS, run->draft.max_depth + 1)};
    if (bench.kind->pretend == NULL) {
        return TS_FAIL(TS_UNSUPPORTED, "this kind of drafter cannot be timed without a service; use --only target");
    }
    ts_status status = load(&bench, bits);
    status = status == TS_OK ? time_cases(&bench, bits) : status;
    if (bench.seq != NULL) {
        bench.kind->close(bench.drafter, bench.seq);
    }
    if (bench.drafter != NULL) {
        bench.kind->destroy(bench.drafter);
    }
    free(bench.text.data);
    free(bench.features);
    free(bench.logits);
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
