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

/* Makes room for the activations of steps of up to `max_rows` rows. Nothing can run before this. */
void ts_decoder_allocate(ts_decoder *decoder, ts_arena *arena, ts_dtype dtype, int max_rows);

const ts_residual *ts_decoder_residual(const ts_decoder *decoder);

/* The elements that a token takes in each layer of a rank's cache. */
int ts_decoder_cache_width(const ts_decoder_config *config, ts_ranks ranks);

/* All zeros is a plain pass. */
typedef struct ts_decoder_pass {
    const ts_taps *taps; /* or NULL: the layers at whose ends the residual stream is copied */
    ts_view tapped;      /* [rows, taps * hidden] */
    ts_view joined;      /* [rows, 2 * hidden], if the config joins inputs */
    bool only_stores;    /* It ends once the cache is filled, and leaves no normed rows. For one rank. */
} ts_decoder_pass;

/* Queues all the layers and the final norm. The batch has been through ts_op_layout, and the stream holds this rank's
 * part of its embedded tokens. Their keys and values go into the cache. */
void ts_decoder_run(const ts_decoder *decoder, const ts_batch *batch, const ts_cache *cache, ts_decoder_pass pass);

/* Queues the storing of keys and values that were projected elsewhere, in a layer with grouped-query attention.
 * `raw_heads` is as for ts_gqa_store. */
void ts_decoder_store(const ts_decoder *decoder, int layer, const ts_batch *batch, ts_view raw_heads,
                      const ts_cache *cache);

#endif
