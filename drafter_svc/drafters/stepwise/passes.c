/* Runs a stepwise drafter. A draft replays one CUDA graph for its first pass and another for each later one, and looks
 * at the frontier between them to see whether to go on. */
#include "drafter_svc/drafters/stepwise/stepwise.h"

#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

enum {
    ROWS_LEFT_TO_A_DRAFT = 16, /* A flush leaves so few, which cost its first pass nothing. */
    PIECE_ROWS = 2048,         /* of a prompt that is read without features, so that it holds no round up for long */
};

static ts_device *device_of(const ts_stepwise *self) {
    return self->cached.base.device;
}

/* The last pass may still be reading the host's buffers. */
static ts_status begin_staging(ts_stepwise *self, bool projected) {
    ts_taps taps = self->cached.base.info.taps;
    self->projected = taps.projected = projected;
    self->features.stride = self->host_features.stride = ts_feature_width(&taps, self->config.hidden);
    return ts_device_sync(device_of(self));
}

/* Makes an item of the sequence's next rows, which will be the pass's from `first_row` on. */
static ts_step_item take_rows(const ts_stepwise *self, ts_cached_seq *seq, int first_row, int rows) {
    if (self->features.stride > 0) {
        ts_convert(ts_view_from_row(self->host_features, first_row).data, self->dtype, ts_cached_features(seq),
                   seq->base.features.dtype, (size_t)rows * self->features.stride);
    }
    return (ts_step_item){.sequence = &seq->cache, .tokens = ts_cached_tokens(&self->cached, seq), .rows = rows};
}

static void send_features(const ts_stepwise *self, int rows) {
    if (self->features.stride > 0) {
        ts_device_copy(device_of(self), self->features.data, self->host_features.data,
                       rows * ts_view_row_bytes(self->features));
    }
}

static ts_status store_piece(ts_stepwise *self, ts_cached_seq *seq, int rows) {
    const ts_batch *batch = &self->context_stage.batch;
    TS_TRY(begin_staging(self, seq->base.features.projected));
    ts_step_item item = take_rows(self, seq, 0, rows);
    TS_TRY(ts_batch_build(&self->context_stage, &item, 1));
    send_features(self, rows);
    ts_op_layout(device_of(self), batch);
    ts_decoder_pass pass = self->form->embed(self, batch, NULL);
    pass.only_stores = true;
    ts_decoder_run(self->decoder, batch, &self->cache, pass);
    seq->cache.length += rows;
    return TS_OK;
}

static ts_status store_rows(ts_stepwise *self, ts_cached_seq *seq, int rows) {
    for (; rows > 0; rows -= TS_STEPWISE_ROWS) {
        TS_TRY(store_piece(self, seq, ts_min(rows, TS_STEPWISE_ROWS)));
    }
    ts_cached_settle(&self->cached, seq);
    return TS_OK;
}

ts_status ts_stepwise_flush(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, int *most_tokens) {
    ts_stepwise *self = (ts_stepwise *)drafter;
    *most_tokens = 0;
    for (int i = 0; i < count; i++) {
        ts_cached_seq *seq = (ts_cached_seq *)seqs[i];
        int pending = ts_cached_pending(&self->cached, seq);
        int rows = seq->base.features.row_bytes > 0 ? pending - 1 : ts_min(pending - 1, PIECE_ROWS);
        *most_tokens = ts_max(*most_tokens, pending);
        if (pending > ROWS_LEFT_TO_A_DRAFT &&
            ts_page_pool_reserve(self->cached.pool, &seq->cache, seq->cache.length + rows) == TS_OK) {
            TS_TRY(store_rows(self, seq, rows));
        }
    }
    return TS_OK;
}

static void enqueue_first_pass(void *context) {
    const ts_stepwise *self = context;
    const ts_batch_builder *stage = &self->candidates.stage;
    ts_op_layout(device_of(self), &stage->batch);
    ts_decoder_run(self->decoder, &stage->batch, &self->cache, self->form->embed(self, &stage->batch, NULL));
    ts_embedding_logits(device_of(self), &self->ends, stage, ts_decoder_residual(self->decoder)->normed,
                        self->candidates.logits);
    ts_beam_grow(&self->beam, TS_GROW_FROM_CHAIN, 1 + self->cached.lead, true);
}

static void enqueue_later_pass(void *context) {
    const ts_stepwise *self = context;
    ts_batch batch = ts_beam_batch(&self->beam);
    ts_decoder_run(self->decoder, &batch, &self->cache,
                   self->form->embed(self, &batch, self->beam.growth.frontier.parent_rows));
    ts_project(device_of(self), self->candidates.logits, ts_decoder_residual(self->decoder)->normed, self->ends.head,
               batch.row_count);
    ts_beam_grow(&self->beam, TS_GROW_FROM_FRONTIER, 1 + self->cached.lead, true);
}

static ts_status run_pass(ts_stepwise *self, void (*enqueue)(void *)) {
    const ts_grow_trees_params *growth = &self->beam.growth;
    struct {
        const ts_stepwise *self;
        void (*enqueue)(void *);
        ts_batch_size size;
        int details[6];
    } key = {self,
             enqueue,
             self->candidates.stage.size,
             {growth->count, growth->width, growth->k, growth->trees.room, ts_candidates_variant(&self->candidates),
              self->projected}};
    ts_device_replay(device_of(self), &key, sizeof key, enqueue, self);
    return ts_device_sync(device_of(self));
}

/* Leaves it from one row to `most_rows`. A root that has been drafted for already runs again. */
static ts_status catch_up(ts_stepwise *self, ts_cached_seq *seq, int most_rows) {
    int pending = ts_cached_pending(&self->cached, seq);
    seq->cache.length -= pending == 0 && seq->cache.length > 0;
    int end = seq->cache.length + ts_cached_pending(&self->cached, seq);
    if (seq->cache.length < seq->backlog_start || end != ts_draft_seq_length(&seq->base) - self->cached.lead) {
        return TS_FAIL(TS_INVALID, "the drafter has %d rows for a text of %d tokens", end,
                       ts_draft_seq_length(&seq->base));
    }
    return pending > most_rows ? store_rows(self, seq, pending - 1) : TS_OK;
}

static ts_status stage_roots(ts_stepwise *self, const ts_draft_query *queries, int count) {
    ts_tree_start starts[TS_DRAFT_CALL_SEQUENCES] = {0};
    for (int i = 0; i < count; i++) {
        starts[i] = (ts_tree_start){ts_draft_seq_root(queries[i].seq), queries[i].budget};
        TS_TRY(catch_up(self, (ts_cached_seq *)queries[i].seq, TS_STEPWISE_ROWS / count));
    }
    TS_TRY(begin_staging(self, queries->seq->features.projected));
    ts_beam_plant(&self->beam, starts, count);
    ts_step_item items[TS_DRAFT_CALL_SEQUENCES] = {0};
    int rows = 0;
    for (int i = 0; i < count; i++) {
        ts_cached_seq *seq = (ts_cached_seq *)queries[i].seq;
        items[i] = take_rows(self, seq, rows, ts_cached_pending(&self->cached, seq));
        items[i].outputs = 1;
        items[i].sampling = queries[i].sampling;
        items[i].spare_rows = (self->cached.base.info.max_depth - 1) * self->beam.growth.width;
        rows += items[i].rows;
    }
    TS_TRY(ts_candidates_stage(&self->candidates, items, count));
    send_features(self, rows);
    return TS_OK;
}

static bool goes_deeper(const ts_stepwise *self, const ts_depth_rule *rule, double pass_seconds) {
    double scores[TS_MAX_BEAM_ROWS];
    int count = ts_beam_frontier_scores(&self->beam, scores);
    return count > 0 && (rule == NULL || rule->goes_deeper(rule, scores, count, pass_seconds));
}

/* The queries are of one verifier, so their features are all projected, or all not. */
ts_status ts_stepwise_propose(ts_drafter *drafter, const ts_draft_query *queries, int count, const ts_depth_rule *rule,
                              ts_draft_tree *trees) {
    ts_stepwise *self = (ts_stepwise *)drafter;
    TS_TRY(stage_roots(self, queries, count));
    bool goes_on = true;
    for (int depth = 1; goes_on && depth <= drafter->info.max_depth; depth++) {
        double start = ts_clock_seconds();
        TS_TRY(run_pass(self, depth == 1 ? enqueue_first_pass : enqueue_later_pass));
        goes_on = goes_deeper(self, rule, ts_clock_seconds() - start);
    }
    ts_beam_trees(&self->beam, trees);
    for (int i = 0; i < count; i++) {
        ts_cached_seq *seq = (ts_cached_seq *)queries[i].seq;
        seq->cache.length += ts_cached_pending(&self->cached, seq);
        ts_cached_settle(&self->cached, seq);
    }
    return TS_OK;
}
