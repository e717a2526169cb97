#include "verifier_svc/server/step.h"

#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <stdio.h>
#include <string.h>

void ts_step_clear(ts_step *step) {
    step->taps = NULL;
    step->prompt_work = 0;
    step->count = step->rows = step->outputs = step->tree_rows = step->tree_streams = step->tree_tokens = 0;
}

static bool same_taps(const ts_taps *a, const ts_taps *b) {
    return a->count == b->count && a->projected == b->projected &&
           memcmp(a->layers, b->layers, a->count * sizeof *a->layers) == 0;
}

int ts_step_room(const ts_step *step, const ts_taps *taps, bool has_all_logits) {
    const ts_model_limits *limits = &step->verifier->limits;
    bool suits = taps == NULL || step->taps == NULL || same_taps(taps, step->taps);
    int outputs = ts_max_outputs(limits) - step->outputs;
    if (!suits || step->count == limits->max_sequences || outputs == 0) {
        return 0;
    }
    taps = taps != NULL ? taps : step->taps;
    int rows = ts_max(ts_engine_step_rows(limits, taps != NULL ? taps->count : 0) - step->rows, 0);
    return has_all_logits ? ts_min(rows, outputs) : rows;
}

int ts_step_add(ts_step *step, const ts_taps *taps, const ts_sequence *sequence, ts_step_item item) {
    step->taps = taps != NULL ? taps : step->taps;
    step->rows += item.rows;
    step->tree_rows += item.parents != NULL ? item.rows : 0;
    step->outputs += item.parents != NULL ? item.rows : item.outputs;
    step->prompt_work += item.parents == NULL ? ts_chunk_work(item.rows, item.sequence->length) : 0;
    step->items[step->count] = item;
    step->sequences[step->count] = sequence;
    return step->count++;
}

static void count_work(ts_step *step) {
    const ts_verifier_metrics *metrics = &step->verifier->metrics;
    for (int i = 0; i < step->count; i++) {
        if (step->items[i].parents != NULL) {
            step->tree_tokens += step->results[i].length;
            ts_metric_observe(metrics->tree_nodes, step->items[i].rows, 1);
        }
    }
    ts_metric_observe(metrics->step_seconds, step->seconds, 1);
    ts_metric_observe(metrics->step_rows, step->rows, 1);
    ts_metric_observe(metrics->step_sequences, step->count, 1);
    ts_metric_observe(metrics->step_streams, step->tree_streams, 1);
    ts_metric_add(metrics->prompt_tokens, step->rows - step->tree_rows);
    ts_metric_add(metrics->generation_tokens, step->tree_tokens);
}

static void write_masks(void *context, ts_token_masks *masks) {
    ts_step *step = context;
    int tasks = 0;
    for (int i = 0, end_output = 0; i < step->count; i++) {
        const ts_step_item *item = &step->items[i];
        const ts_sequence *sequence = step->sequences[i];
        end_output += item->parents != NULL ? item->rows : item->outputs;
        if (item->is_masked) {
            int nodes = item->parents != NULL ? item->rows : 1;
            step->mask_tasks[tasks++] = (ts_mask_task){
                .masker = sequence->masker,
                .output = (const int32_t *)sequence->tokens.data + sequence->prompt_length,
                .output_length = (int)(sequence->tokens.bytes / sizeof(int32_t)) - sequence->prompt_length,
                .tree = {nodes, item->parents != NULL ? item->tokens : NULL, item->parents, end_output - nodes}};
        }
    }
    ts_masking_write(&step->verifier->masking, step->mask_tasks, tasks, masks);
}

ts_status ts_step_run(ts_step *step) {
    static const ts_taps NO_TAPS = {0};
    const ts_verifier *verifier = step->verifier;
    double start = ts_clock_seconds();
    double waited = *verifier->device_seconds;
    step->status = ts_tp_group_step(verifier->group, step->taps != NULL ? step->taps : &NO_TAPS, step->items,
                                    step->count, (ts_mask_writer){write_masks, step}, step->results);
    step->seconds = ts_clock_seconds() - start;
    step->device_seconds = *verifier->device_seconds - waited;
    if (step->status == TS_OK) {
        count_work(step);
        ts_chunk_sizer_learn(&step->verifier->chunks, step->rows - step->tree_rows, step->prompt_work, step->seconds);
    } else {
        snprintf(step->refusal, sizeof step->refusal, "%s", ts_error_message());
    }
    return step->status == TS_INVALID ? TS_OK : step->status;
}

ts_status ts_step_check_item(const ts_step *step, int item) {
    if (step->status != TS_OK) {
        return TS_FAIL(step->status, "%s", step->refusal);
    }
    TS_TRY(ts_masker_check(step->sequences[item]->masker));
    /* No child holds a failed choice, so a path ends at one. */
    const ts_step_result *result = &step->results[item];
    if (result->path[result->length - 1].next.token < 0) {
        return TS_FAIL(TS_INTERNAL, "the target's logits hold NaN or have no finite maximum");
    }
    return TS_OK;
}
