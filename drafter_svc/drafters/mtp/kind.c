/* The target's own multi-token prediction (MTP) head as a kind of drafter. Row t of its one layer takes the embedding
 * of token t + 1 and a state, and predicts token t + 2. A committed row's state is the target's at t, after the final
 * norm, and a drafted row's is its parent's, after the head's. Of several modules, the first serves every depth. */
#include "drafter_svc/drafters/loading.h"
#include "drafter_svc/drafters/stepwise/stepwise.h"

#include <stdio.h>

extern const ts_drafter_kind TS_MTP_DRAFTER;

enum {
    NAME_BYTES = 2 * TS_MAX_TENSOR_NAME
};

typedef struct mtp {
    ts_stepwise base;
    char scope[TS_MAX_TENSOR_NAME], layer_name[NAME_BYTES];
    const float *targets_norm, *embedding_norm, *state_norm;
    ts_matrix *projection;
    ts_view states; /* float32 [rows, hidden] */
    ts_view joined; /* [rows, 2 * hidden] */
} mtp;

static ts_status find_head(mtp *self, const ts_drafter_setup *setup) {
    static const char WAY_FORWARD[] = "name a drafter, or use --drafter lookup";
    const ts_target_config *target = setup->target_config;
    ts_status status = TS_OK;
    ts_json_fields top = ts_checkpoint_config(setup->target, &status);
    if (target->mtp == NULL) {
        ts_json_refuse(top, TS_UNSUPPORTED, "this model has no MTP head for --drafter mtp; %s", WAY_FORWARD);
        return status;
    }
    ts_mtp_scope(target, self->scope);
    snprintf(self->layer_name, sizeof self->layer_name, "%s%s", self->scope, target->mtp->layer);
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s", self->scope, target->mtp->state_norm);
    if (!ts_checkpoint_is_config_only(setup->target) && !ts_checkpoint_has(setup->target, name)) {
        ts_json_refuse(top, TS_NOT_FOUND, "%s promises an MTP head, but the weights lack %s; %s",
                       target->mtp->count_key, name, WAY_FORWARD);
    }
    if (ts_json_bool_or(ts_json_child(top, "text_config"), "mtp_use_dedicated_embeddings",
                        ts_json_bool_or(top, "mtp_use_dedicated_embeddings", false))) {
        ts_json_refuse(top, TS_UNSUPPORTED, "mtp_use_dedicated_embeddings is not supported");
    }
    return status;
}

/* Its layer is like the target's last, but always attends. It taps that layer, and applies the final norm itself. */
static ts_status read_config(ts_stepwise *base, const ts_drafter_setup *setup) {
    mtp *self = (mtp *)base;
    const ts_target_config *target = setup->target_config;
    TS_TRY(find_head(self, setup));
    int last = target->decoder.layers - 1;
    ts_layer_spec spec = target->decoder.layer[last];
    spec.mixer = spec.mixer == TS_MIXER_DELTA ? TS_MIXER_GQA : spec.mixer;
    base->config = target->decoder;
    base->config.layers = 1;
    base->config.layer[0] = spec;
    base->config.layer_name = self->layer_name;
    base->cached.base.info.taps = (ts_taps){.count = 1, .layers = {last}};
    base->cached.max_context = target->max_context + base->cached.base.info.draft_rows;
    base->cached.lead = 1;
    return TS_OK;
}

static ts_status load(ts_stepwise *base, const ts_drafter_setup *setup) {
    mtp *self = (mtp *)base;
    const ts_target_config *target = setup->target_config;
    int hidden = base->config.hidden;
    bool less_one = base->config.norms_less_one;
    ts_loader loader = ts_stepwise_loader(base, setup, setup->target);
    base->ends = ts_load_targets_table(&loader, target, setup->lent_embedding);
    base->ends.head = ts_embedding_load_head(&loader, target, base->ends.tokens);
    base->candidates.vocabulary =
        ts_draft_vocabulary_leading(&loader, target->vocabulary, target->vocabulary, TS_DRAFT_CALL_SEQUENCES);
    ts_loader_scope(&loader, "%s", target->body_prefix);
    self->targets_norm = ts_load_norm(&loader, "norm.weight", hidden, less_one);

    ts_loader_scope(&loader, "%s.", self->scope);
    self->embedding_norm = ts_load_norm(&loader, target->mtp->embedding_norm, hidden, less_one);
    self->state_norm = ts_load_norm(&loader, target->mtp->state_norm, hidden, less_one);
    ts_weight projection = ts_find_weight(&loader, target->mtp->projection, hidden, 2 * hidden);
    self->projection = ts_load_sensitive_matrix(&loader, &projection);
    char prefix[NAME_BYTES];
    snprintf(prefix, sizeof prefix, "%s%s", self->scope, target->mtp->before_norm);
    base->decoder = ts_decoder_load(&loader, prefix, &base->config, TS_SINGLE_RANK);
    self->states = ts_arena_view(base->arena, TS_F32, TS_STEPWISE_ROWS, hidden);
    self->joined = ts_arena_view(base->arena, base->dtype, TS_STEPWISE_ROWS, 2 * hidden);
    return ts_loader_finish(&loader);
}

static void norm(const ts_stepwise *base, ts_view out, ts_view in, const float *weight, int rows) {
    ts_op_norm(base->cached.base.device, &(ts_norm_params){.out = out,
                                                           .in = in,
                                                           .weight = weight,
                                                           .epsilon = base->config.norm_epsilon,
                                                           .rows = rows,
                                                           .width = base->config.hidden});
}

static ts_decoder_pass embed(const ts_stepwise *base, const ts_batch *batch, const int32_t *parent_rows) {
    const mtp *self = (const mtp *)base;
    const ts_residual *residual = ts_decoder_residual(base->decoder);
    int hidden = base->config.hidden;
    int rows = batch->row_count;
    if (parent_rows == NULL) {
        norm(base, self->states, base->features, self->targets_norm, rows);
    } else {
        ts_op_embed(residual->device,
                    &(ts_embed_params){self->states, residual->normed, parent_rows, .rows = rows, .width = hidden});
    }
    norm(base, ts_view_from_column(self->joined, hidden), self->states, self->state_norm, rows);
    ts_embedding_lookup(residual->device, &base->ends, batch, residual->stream);
    norm(base, self->joined, residual->stream, self->embedding_norm, rows);
    ts_project(residual->device, residual->stream, self->joined, self->projection, rows);
    return (ts_decoder_pass){0};
}

static const ts_stepwise_form FORM = {sizeof(mtp), read_config, load, embed};

static ts_status describe(const ts_drafter_setup *setup, ts_drafter_info *out) {
    return ts_stepwise_describe(&FORM, setup, out);
}

static ts_status create(const ts_drafter_setup *setup, ts_drafter **out) {
    return ts_stepwise_create(&TS_MTP_DRAFTER, &FORM, setup, out);
}

const ts_drafter_kind TS_MTP_DRAFTER = {
    .word = "mtp", .describe = describe, .create = create, TS_STEPWISE_DRAFTER_MEMBERS};
