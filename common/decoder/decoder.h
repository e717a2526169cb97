/* One rank's share of a transformer decoder's layers, written once for every device. The target and the drafters all
 * run it: they embed their tokens into its residual stream, and take their logits from its normed rows. */
#ifndef TS_COMMON_DECODER_DECODER_H
#define TS_COMMON_DECODER_DECODER_H

#include "common/cache/cache.h"
#include "common/decoder/config.h"
#include "common/decoder/residual.h"

typedef struct ts_decoder ts_decoder;

/* Loads `prefix`layers.N and `prefix`norm into the loader's arena, which also owns the result. The config must outlive
 * it. As with all the loader's calls, a failure stays in the loader, whose scope is changed. */
ts_decoder *ts_decoder_load(ts_loader *loader, const char *prefix, const ts_decoder_config *config, ts_ranks ranks);

/* The same for a whole language model, whose files must hold no further layer. */
ts_decoder *ts_decoder_load_model(ts_loader *loader, const ts_target_config *config, ts_ranks ranks);

/* Sets the loader's scope to one layer. */
void ts_decoder_scope(ts_loader *loader, const char *prefix, const ts_decoder_config *config, int layer);

/* Makes room for the activations of steps within the limits. Nothing can run before this. */
void ts_decoder_allocate(ts_decoder *decoder, ts_arena *arena, const ts_model_limits *limits);

const ts_residual *ts_decoder_residual(const ts_decoder *decoder);

ts_cache_shape ts_decoder_cache_shape(const ts_decoder_config *config, ts_ranks ranks);

/* All zeros is a plain pass. */
typedef struct ts_decoder_pass {
    const ts_taps *taps;               /* or NULL: the layers at whose ends the residual stream is copied */
    ts_view tapped;                    /* [rows, taps * hidden] */
    ts_view joined;                    /* [rows, 2 * hidden], if the config joins inputs */
    bool only_stores;                  /* It ends once the cache is filled, and leaves no normed rows. For one rank. */
    const ts_span_states *span_states; /* the batch's, if any layer is recurrent */
} ts_decoder_pass;

/* Queues all the layers and the final norm. The batch has been through ts_op_layout, and the stream holds this rank's
 * part of its embedded tokens. Their keys and values go into the cache. */
void ts_decoder_run(const ts_decoder *decoder, const ts_batch *batch, const ts_cache *cache, ts_decoder_pass pass);

/* A pass leaves each tree's recurrent states at its root. This queues their advance along the accepted paths, and must
 * come before the next pass. It does nothing if no layer is recurrent. */
void ts_decoder_replay(const ts_decoder *decoder, const ts_batch *batch, const ts_span_states *span_states,
                       const ts_cache *cache, ts_paths paths);

/* Queues the storing of keys and values that were projected elsewhere, in a layer with grouped-query attention.
 * `raw_heads` is as for ts_gqa_store. */
void ts_decoder_store(const ts_decoder *decoder, int layer, const ts_batch *batch, ts_view raw_heads,
                      const ts_cache *cache);

#endif
