#include "verifier_svc/engine/target.h"

#include "kernels/base/arithmetic.h"

ts_range ts_target_tokens(const ts_target_config *config, int rank, int ranks) {
    return ts_shard(config->vocabulary, 1, rank, ranks);
}

ts_status ts_target_load(ts_loader *loader, const ts_target_config *config, ts_ranks ranks, ts_target *out) {
    int most_ranks = ts_min(TS_MAX_RANKS, config->vocabulary);
    if (ranks.rank < 0 || ranks.rank >= ranks.count || ranks.count > most_ranks) {
        return TS_FAIL(TS_INVALID, "cannot be rank %d of %d: this model takes 1 to %d", ranks.rank, ranks.count,
                       most_ranks);
    }
    out->vocabulary = ts_embedding_load(loader, config, ts_target_tokens(config, ranks.rank, ranks.count));
    out->decoder = ts_decoder_load_model(loader, config, ranks);
    return ts_loader_finish(loader);
}

ts_status ts_target_load_projection(ts_loader *loader, const ts_target_config *config, ts_ranks ranks, ts_target *out) {
    TS_TRY(ts_projection_taps(loader->checkpoint, config, &out->projected_taps));
    if (out->projected_taps == 0) {
        return TS_OK;
    }
    out->tap_norms = ts_tap_norms_load(loader, out->projected_taps, config->decoder.hidden);
    int width = out->projected_taps * config->decoder.hidden;
    out->projection_columns = ts_shard(width, ts_input_unit(width), ranks.rank, ranks.count);
    if (out->projection_columns.count > 0) {
        ts_weight fc = ts_weight_columns(loader, ts_find_weight(loader, "fc", config->decoder.hidden, width),
                                         out->projection_columns);
        out->projection = ts_load_matrix(loader, &fc, 1);
    }
    return ts_loader_finish(loader);
}

static void project_taps(const ts_target *target, const ts_target_pass *pass, int rows) {
    const ts_residual *residual = ts_decoder_residual(target->decoder);
    ts_view columns = ts_view_from_column(pass->tapped, target->projection_columns.first);
    ts_tap_norms_apply(residual->device, &target->tap_norms, pass->tapped, rows);
    if (residual->ranks.count == 1) {
        ts_project(residual->device, pass->projected, columns, target->projection, rows);
        return;
    }
    if (target->projection != NULL) {
        ts_project(residual->device, residual->update, columns, target->projection, rows);
    } else {
        ts_clear_update(residual->device, residual->update, rows);
    }
    ts_residual_sum_update(residual, rows);
    ts_op_add_rows(residual->device,
                   &(ts_add_rows_params){pass->projected, residual->update, 1, rows * residual->update.stride, TS_F32});
}

void ts_target_forward(const ts_target *target, const ts_target_pass *pass) {
    const ts_residual *residual = ts_decoder_residual(target->decoder);
    const ts_batch *batch = &pass->stage->batch;
    ts_embedding_lookup(residual->device, &target->vocabulary, batch, residual->stream);
    ts_decoder_run(
        target->decoder, batch, pass->cache,
        (ts_decoder_pass){.taps = pass->taps, .tapped = pass->tapped, .span_states = pass->stage->span_states});
    ts_embedding_logits(residual->device, &target->vocabulary, pass->stage, residual->normed, pass->logits);
    if (pass->taps->projected) {
        project_taps(target, pass, batch->row_count);
    }
}
