#include "drafter_svc/drafters/candidates.h"

void ts_candidates_allocate(ts_candidates *self, ts_arena *arena, int rows, int most_k) {
    self->processors = ts_sampling_builder_create(&self->stage, arena, self->vocabulary.size);
    self->cutoffs = ts_arena_alloc(arena, rows * sizeof *self->cutoffs);
    self->logits = ts_arena_view(arena, TS_F32, rows, self->vocabulary.size);
    self->tokens = ts_arena_alloc(arena, (size_t)rows * most_k * sizeof *self->tokens);
    self->logprobs = ts_arena_alloc(arena, (size_t)rows * most_k * sizeof *self->logprobs);
}

/* A drafter's cache holds no token ids, so it cannot count what the penalties would. */
ts_status ts_candidates_stage(ts_candidates *self, ts_step_item *items, int count) {
    self->any_noise = false;
    for (int i = 0; i < count; i++) {
        ts_sampling *known = &items[i].sampling;
        known->repetition_penalty = known->presence_penalty = known->frequency_penalty = 0;
        known->top_logprobs = 0;
        known->temperature = known->top_k == 1 ? 0 : known->temperature; /* that too is greedy */
        ts_draft_vocabulary_adapt_biases(&self->vocabulary, i, known);
        self->any_noise |= known->temperature > 0;
    }
    TS_TRY(ts_batch_build(&self->stage, items, count));
    return ts_sampling_build(&self->processors, items, count);
}

int ts_candidates_variant(const ts_candidates *self) {
    return 2 * self->processors.needs + self->any_noise;
}

/* The logits become a guess at what the target will choose, and not only at what it will find probable. */
void ts_candidates_find(const ts_candidates *self, ts_drafted_rows rows, int k) {
    ts_device *device = self->stage.device;
    float *logits = self->logits.data;
    ts_process_logits_params apply = ts_built_sampling(&self->processors, 0, rows.count);
    apply.rows.batch = *rows.batch;
    apply.rows.output_rows = rows.output_rows;
    apply.logits = apply.adjusted = logits;
    if (self->processors.needs & TS_NEEDS_PROCESSORS) {
        apply.cutoffs = self->cutoffs;
        ts_op_process_logits(device, &apply);
    }
    if (self->any_noise) {
        ts_op_blend_noise(device,
                          &(ts_blend_noise_params){logits, apply.cutoffs, apply.rows, self->vocabulary.device_tokens,
                                                   rows.lead, rows.is_stepwise});
    }
    ts_op_top_k(device, &(ts_top_k_params){.tokens = self->tokens,
                                           .logprobs = self->logprobs,
                                           .logits = logits,
                                           .rows = rows.count,
                                           .vocabulary = self->vocabulary.size,
                                           .k = k});
}
