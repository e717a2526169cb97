/* A small language model with the target's tokenizer, as a kind of drafter. It reads the text for itself, so it needs
 * no features, and it may be of any architecture that a target may, but for a recurrent one. */
#include "common/decoder/taps.h"
#include "drafter_svc/drafters/loading.h"
#include "drafter_svc/drafters/stepwise/stepwise.h"
#include "kernels/base/arithmetic.h"

extern const ts_drafter_kind TS_SIBLING_DRAFTER;

typedef struct sibling {
    ts_stepwise base;
    ts_target_config model;
} sibling;

static bool recognises(const ts_checkpoint *checkpoint) {
    return ts_is_sibling_form(ts_checkpoint_config(checkpoint, &(ts_status){TS_OK}));
}

static ts_status read_config(ts_stepwise *self, const ts_drafter_setup *setup) {
    ts_target_config *model = &((sibling *)self)->model;
    ts_status status = TS_OK;
    ts_json_fields top = ts_checkpoint_config(setup->drafter, &status);
    ts_json_fields nested = ts_json_child(top, "text_config");
    if (ts_checkpoint_has(setup->drafter, "fc.weight")) {
        ts_json_refuse(top, TS_UNSUPPORTED, "this is an EAGLE-1 or EAGLE-2 drafter; only EAGLE-3 is supported");
    }
    TS_TRY(status);
    TS_TRY(ts_target_config_read(setup->drafter, model));
    ts_require_targets_vocabulary(nested.object != NULL ? nested : top, setup->target_config, setup->named_tokens);
    if (ts_recurrent_layers(&model->decoder) > 0) {
        ts_json_refuse(
            top, TS_UNSUPPORTED,
            "a model with recurrent layers cannot draft for another; use --drafter mtp, or a DFlash drafter");
    }
    self->config = model->decoder;
    self->cached.max_context = model->max_context;
    return status;
}

static ts_status load(ts_stepwise *self, const ts_drafter_setup *setup) {
    const ts_target_config *model = &((sibling *)self)->model;
    int target_size = setup->target_config->vocabulary;
    int size = ts_min(model->vocabulary, target_size);
    ts_loader loader = ts_stepwise_loader(self, setup, setup->drafter);
    self->ends = ts_embedding_load(&loader, model, (ts_range){0, size});
    self->decoder = ts_decoder_load_model(&loader, model, TS_SINGLE_RANK);
    self->candidates.vocabulary = ts_draft_vocabulary_leading(&loader, size, target_size, TS_DRAFT_CALL_SEQUENCES);
    return ts_loader_finish(&loader);
}

static ts_decoder_pass embed(const ts_stepwise *self, const ts_batch *batch, const int32_t *parent_rows) {
    (void)parent_rows;
    const ts_residual *residual = ts_decoder_residual(self->decoder);
    ts_embedding_lookup(residual->device, &self->ends, batch, residual->stream);
    return (ts_decoder_pass){0};
}

static const ts_stepwise_form FORM = {sizeof(sibling), read_config, load, embed};

static ts_status describe(const ts_drafter_setup *setup, ts_drafter_info *out) {
    return ts_stepwise_describe(&FORM, setup, out);
}

static ts_status create(const ts_drafter_setup *setup, ts_drafter **out) {
    return ts_stepwise_create(&TS_SIBLING_DRAFTER, &FORM, setup, out);
}

const ts_drafter_kind TS_SIBLING_DRAFTER = {
    .recognises = recognises, .describe = describe, .create = create, TS_STEPWISE_DRAFTER_MEMBERS};
