/* EAGLE-3 as a kind of drafter. Row t of its one layer joins the embedding of token t + 1 with a state, and predicts
 * token t + 2. A committed row's state is `fc` of the target's taps at t, and a drafted row's is its parent's output.
 */
#include "common/decoder/taps.h"
#include "drafter_svc/drafters/eagle3/config.h"
#include "drafter_svc/drafters/loading.h"
#include "drafter_svc/drafters/stepwise/stepwise.h"
#include "kernels/base/arithmetic.h"

extern const ts_drafter_kind TS_EAGLE3_DRAFTER;

typedef struct eagle3 {
    ts_stepwise base;
    ts_eagle3_config config;
    ts_tap_norms tap_norms;
    ts_matrix *fc;
    const float *embedding_norm, *state_norm;
    ts_view states; /* float32 [rows, hidden] */
    ts_view joined; /* [rows, 2 * hidden] */
} eagle3;

static bool recognises(const ts_checkpoint *checkpoint) {
    return ts_is_eagle3_form(ts_checkpoint_config(checkpoint, &(ts_status){TS_OK}));
}

/* Its max_position_embeddings is often only the length that it was trained at, and it drafts well beyond that. */
static ts_status read_config(ts_stepwise *base, const ts_drafter_setup *setup) {
    eagle3 *self = (eagle3 *)base;
    TS_TRY(ts_eagle3_config_read(setup, &self->config, &base->config));
    base->cached.base.info.taps = self->config.taps;
    base->cached.max_context = setup->target_config->max_context + base->cached.base.info.draft_rows;
    base->cached.lead = 1;
    return TS_OK;
}

static bool has_own_table(const ts_drafter_setup *setup) {
    return ts_checkpoint_has(setup->drafter, "embed_tokens.weight");
}

static bool has_own_head(const eagle3 *self, const ts_drafter_setup *setup) {
    return self->config.draft_vocabulary < self->config.vocabulary || ts_checkpoint_is_config_only(setup->drafter) ||
           ts_checkpoint_has(setup->drafter, "lm_head.weight") ||
           ts_checkpoint_has(setup->drafter, "lm_head.weight_packed");
}

static ts_status load_from_target(eagle3 *self, const ts_drafter_setup *setup) {
    ts_stepwise *base = &self->base;
    const ts_target_config *target = setup->target_config;
    ts_loader loader = ts_stepwise_loader(base, setup, setup->target);
    if (!has_own_table(setup)) {
        base->ends = ts_load_targets_table(&loader, target, setup->lent_embedding);
    }
    if (!has_own_head(self, setup)) {
        base->ends.head = ts_embedding_load_head(&loader, target, (ts_range){0, target->vocabulary});
        base->candidates.vocabulary =
            ts_draft_vocabulary_leading(&loader, target->vocabulary, target->vocabulary, TS_DRAFT_CALL_SEQUENCES);
    }
    return ts_loader_finish(&loader);
}

static void load_own_ends(eagle3 *self, const ts_drafter_setup *setup, ts_loader *loader) {
    ts_stepwise *base = &self->base;
    const ts_eagle3_config *config = &self->config;
    if (has_own_table(setup)) {
        ts_weight table = ts_find_weight(loader, "embed_tokens", config->vocabulary, base->config.hidden);
        base->ends.tokens = (ts_range){0, config->vocabulary};
        base->ends.embedding = ts_load_table(loader, &table);
    }
    if (has_own_head(self, setup)) {
        int target_size = setup->target_config->vocabulary;
        int size = ts_min(config->draft_vocabulary, target_size);
        ts_weight head = ts_find_weight(loader, "lm_head", config->draft_vocabulary, base->config.hidden);
        head = ts_weight_rows(head, (ts_range){0, size});
        base->ends.head = ts_load_matrix(loader, &head, 1);
        bool is_reduced = config->draft_vocabulary < config->vocabulary;
        base->candidates.vocabulary = (is_reduced ? ts_draft_vocabulary_load : ts_draft_vocabulary_leading)(
            loader, size, target_size, TS_DRAFT_CALL_SEQUENCES);
    }
}

static ts_status load(ts_stepwise *base, const ts_drafter_setup *setup) {
    eagle3 *self = (eagle3 *)base;
    int hidden = base->config.hidden;
    int taps = self->config.taps.count;
    TS_TRY(load_from_target(self, setup));
    ts_loader loader = ts_stepwise_loader(base, setup, setup->drafter);
    load_own_ends(self, setup, &loader);
    self->tap_norms = ts_tap_norms_load(&loader, taps, hidden);
    ts_weight fc = ts_find_weight(&loader, "fc", hidden, taps * hidden);
    self->fc = ts_load_sensitive_matrix(&loader, &fc);
    base->decoder = ts_decoder_load(&loader, "", &base->config, TS_SINGLE_RANK);
    ts_decoder_scope(&loader, "", &base->config, 0);
    self->embedding_norm = ts_load_vector(&loader, "input_layernorm.weight", hidden);
    self->state_norm = ts_load_vector(&loader, "hidden_norm.weight", hidden);
    self->states = ts_arena_view(base->arena, TS_F32, TS_STEPWISE_ROWS, hidden);
    self->joined = ts_arena_view(base->arena, base->dtype, TS_STEPWISE_ROWS, 2 * hidden);
    return ts_loader_finish(&loader);
}

static ts_view make_states(const eagle3 *self, const int32_t *parent_rows, int rows) {
    const ts_stepwise *base = &self->base;
    const ts_residual *residual = ts_decoder_residual(base->decoder);
    if (parent_rows != NULL) {
        ts_op_embed(residual->device,
                    &(ts_embed_params){.out = self->states,
                                       .table = self->config.norms_carry ? residual->normed : residual->stream,
                                       .tokens = parent_rows,
                                       .rows = rows,
                                       .width = base->config.hidden});
    } else if (base->projected) {
        return base->features;
    } else {
        ts_tap_norms_apply(residual->device, &self->tap_norms, base->features, rows);
        ts_project(residual->device, self->states, base->features, self->fc, rows);
    }
    return self->states;
}

static ts_decoder_pass embed(const ts_stepwise *base, const ts_batch *batch, const int32_t *parent_rows) {
    const eagle3 *self = (const eagle3 *)base;
    const ts_residual *residual = ts_decoder_residual(base->decoder);
    ts_device *device = residual->device;
    int hidden = base->config.hidden;
    ts_norm_params of_state = {.out = ts_view_from_column(self->joined, hidden),
                               .in = make_states(self, parent_rows, batch->row_count),
                               .copy = self->config.norms_residual ? (ts_view){0} : residual->stream,
                               .weight = self->state_norm,
                               .epsilon = base->config.norm_epsilon,
                               .rows = batch->row_count,
                               .width = hidden};
    ts_op_norm(device, &of_state);
    if (self->config.norms_residual) {
        of_state.out = residual->stream;
        ts_op_norm(device, &of_state);
    }

    ts_embedding_lookup(device, &base->ends, batch, residual->normed);
    ts_op_norm(device, &(ts_norm_params){.out = self->joined,
                                         .in = residual->normed,
                                         .weight = self->embedding_norm,
                                         .epsilon = base->config.norm_epsilon,
                                         .rows = batch->row_count,
                                         .width = hidden});
    return (ts_decoder_pass){.joined = self->joined};
}

static const ts_stepwise_form FORM = {sizeof(eagle3), read_config, load, embed};

static ts_status describe(const ts_drafter_setup *setup, ts_drafter_info *out) {
    return ts_stepwise_describe(&FORM, setup, out);
}

static ts_status create(const ts_drafter_setup *setup, ts_drafter **out) {
    return ts_stepwise_create(&TS_EAGLE3_DRAFTER, &FORM, setup, out);
}

const ts_drafter_kind TS_EAGLE3_DRAFTER = {
    .recognises = recognises, .describe = describe, .create = create, TS_STEPWISE_DRAFTER_MEMBERS};
