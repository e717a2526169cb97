/* One rank's share of the target: its part of the vocabulary, the decoder's layers, and a drafter's `fc` if the
 * verifier projects the features that it sends. */
#ifndef TS_VERIFIER_SVC_ENGINE_TARGET_H
#define TS_VERIFIER_SVC_ENGINE_TARGET_H

#include "common/decoder/decoder.h"
#include "common/decoder/embedding.h"
#include "common/decoder/projection.h"

/* The loaders' arena owns all that it points to. */
typedef struct ts_target {
    ts_embedding vocabulary;
    ts_decoder *decoder;
    int projected_taps; /* how many taps the drafter's `fc` takes; 0 without one */
    ts_tap_norms tap_norms;
    ts_range projection_columns; /* the columns of the joined taps that this rank applies it to */
    ts_matrix *projection;       /* NULL if there are none */
} ts_target;

/* The config must outlive the target. */
ts_status ts_target_load(ts_loader *loader, const ts_target_config *config, ts_ranks ranks, ts_target *out);

/* Adds the `fc` in the loader's checkpoint, which is a drafter's, if its kind has one. */
ts_status ts_target_load_projection(ts_loader *loader, const ts_target_config *config, ts_ranks ranks, ts_target *out);

/* The tokens whose embedding and logits a rank holds. */
ts_range ts_target_tokens(const ts_target_config *config, int rank, int ranks);

typedef struct ts_target_pass {
    const ts_batch_builder *stage; /* the batch, after ts_op_layout */
    const ts_cache *cache;         /* gets the batch's rows */
    const ts_taps *taps;
    ts_view tapped;    /* out: [rows, taps * hidden] */
    ts_view projected; /* out, if the taps are projected: [rows, hidden] */
    ts_view logits;    /* out: float32 [outputs, this rank's tokens] */
} ts_target_pass;

/* Queues the pass. */
void ts_target_forward(const ts_target *target, const ts_target_pass *pass);

#endif
