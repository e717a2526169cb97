/* Scripted acceptance as a kind of drafter, for benchmarks. It runs a DFlash model, so that a round costs what it
 * would, and then puts a tree from script.h in the place of each real one. Its checkpoint is that model's, with a
 * section "scripted_acceptance" in the config. */
#include "drafter_svc/drafters/dflash/dflash.h"
#include "drafter_svc/drafters/scripted/script.h"

#include <stdlib.h>

#define SECTION "scripted_acceptance"

extern const ts_drafter_kind TS_SCRIPTED_DRAFTER;
static const ts_drafter_kind *const MODEL = &TS_DFLASH_DRAFTER;

typedef struct scripted_drafter {
    ts_drafter base;
    ts_drafter *model; /* whose sequences are this drafter's too */
    ts_script script;
    bool right;
    int32_t tokens[TS_DRAFT_CALL_SEQUENCES][TS_MAX_TREE_NODES]; /* of the last proposal */
} scripted_drafter;

static ts_drafter *model_of(const ts_drafter *drafter) {
    return ((const scripted_drafter *)drafter)->model;
}

static bool recognises(const ts_checkpoint *checkpoint) {
    ts_status status = TS_OK;
    return ts_json_get(ts_checkpoint_config(checkpoint, &status), SECTION) != NULL;
}

static ts_status describe(const ts_drafter_setup *setup, ts_drafter_info *out) {
    return MODEL->describe(setup, out);
}

static ts_status create(const ts_drafter_setup *setup, ts_drafter **out) {
    ts_status status = TS_OK;
    ts_json_fields section = ts_json_child(ts_checkpoint_config(setup->drafter, &status), SECTION);
    bool right = ts_json_bool_or(section, "right", true);
    json_t *requests = json_object_get(section.object, "requests");
    if (json_array_size(requests) == 0) {
        ts_json_refuse(section, TS_INVALID, SECTION ".requests must be those of `treespec bench serve --save-tokens`");
    }
    TS_TRY(status);
    ts_drafter *model;
    TS_TRY(MODEL->create(setup, &model));
    scripted_drafter *self = calloc(1, sizeof *self);
    if (self == NULL) {
        MODEL->destroy(model);
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->base = *model;
    self->base.kind = &TS_SCRIPTED_DRAFTER;
    self->model = model;
    self->right = right;
    ts_script_init(&self->script, requests, model->info.max_depth, setup->target_config->vocabulary);
    *out = &self->base;
    return TS_OK;
}

static void destroy(ts_drafter *drafter) {
    json_decref(((scripted_drafter *)drafter)->script.requests);
    MODEL->destroy(model_of(drafter));
    free(drafter);
}

static ts_status propose(ts_drafter *drafter, const ts_draft_query *queries, int count, const ts_depth_rule *rule,
                         ts_draft_tree *trees) {
    scripted_drafter *self = (scripted_drafter *)drafter;
    TS_TRY(MODEL->propose(self->model, queries, count, rule, trees));
    for (int i = 0; i < count; i++) {
        TS_TRY(ts_script_tree(&self->script, &queries[i], self->right, self->tokens[i], &trees[i]));
    }
    return TS_OK;
}

/* The rest is the model's work alone. */

static ts_status open_seq(ts_drafter *drafter, const ts_draft_seq *form, int context, ts_draft_seq **out, int *cached) {
    return MODEL->open(model_of(drafter), form, context, out, cached);
}

static int close_seq(ts_drafter *drafter, ts_draft_seq *seq) {
    return MODEL->close(model_of(drafter), seq);
}

static ts_status append(ts_drafter *drafter, ts_draft_seq *seq, const void *features, int rows) {
    return MODEL->append(model_of(drafter), seq, features, rows);
}

static ts_status reserve(ts_drafter *drafter, ts_draft_seq *seq, int context) {
    return MODEL->reserve(model_of(drafter), seq, context);
}

static bool is_behind(const ts_drafter *drafter, const ts_draft_seq *seq, ts_draft_moment moment) {
    return MODEL->is_behind(model_of(drafter), seq, moment);
}

static ts_status flush(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, int *most_tokens) {
    return MODEL->flush(model_of(drafter), seqs, count, most_tokens);
}

const ts_drafter_kind TS_SCRIPTED_DRAFTER = {.recognises = recognises,
                                             .describe = describe,
                                             .create = create,
                                             .destroy = destroy,
                                             .open = open_seq,
                                             .close = close_seq,
                                             .append = append,
                                             .reserve = reserve,
                                             .is_behind = is_behind,
                                             .flush = flush,
                                             .propose = propose};
