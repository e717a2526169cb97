/* One rank's share of the target and its cache, run one step at a time: forward pass, token choice, accept walk and
 * compaction, with no return to the host between them. It knows nothing of streams or messages. For one thread.
 *
 * With several ranks, every rank's engine makes the calls marked "on every rank" with the same arguments, in the same
 * order. Only rank 0 uses its page pool, and only rank 0 gets features. */
#ifndef TS_VERIFIER_SVC_ENGINE_ENGINE_H
#define TS_VERIFIER_SVC_ENGINE_ENGINE_H

#include "common/base/engine_options.h"
#include "common/batch/builder.h"
#include "common/batch/token_masks.h"
#include "common/cache/memory.h"
#include "common/decoder/config.h"
#include "common/decoder/ranks.h"
#include "common/weights/digest.h"
#include "common/weights/read_ahead.h"

typedef struct ts_engine ts_engine;

typedef struct ts_engine_setup {
    ts_checkpoint *target;
    ts_checkpoint *drafter; /* or NULL; only its `fc` is read, for steps whose taps are `projected` */
    ts_model_limits limits;
    ts_ranks ranks;
    ts_read_ahead *reading;    /* or NULL; the plan fills it, and the load that follows uses it */
    ts_weights_digest *digest; /* or NULL; a plan lists the target's tensors there, and a load paces it */
    int layers;                /* if not 0, the target is cut to this depth: for measuring, from a config alone */
} ts_engine_setup;

/* The limits that the service runs with, so that `treespec plan` can use the same. */
enum {
    TS_DEFAULT_MAX_SEQUENCES = 256,
    TS_SMALL_PREFILL_CHUNK = 512, /* what `auto` means on a CPU, and the least that it means on a GPU */
};
ts_model_limits ts_engine_limits(ts_dtype dtype, int max_sequences);
/* The same with the cache that the options ask for, whose tokens may be 0 for `auto`. */
ts_model_limits ts_engine_limits_for(const ts_engine_options *settings, ts_dtype dtype, int max_sequences);

/* The rows that a step may have if it taps that many layers. It is never fewer than a tree can have. */
int ts_engine_step_rows(const ts_model_limits *limits, int taps);

/* What ts_engine_create would allocate on such a device, which this machine need not have. It reads no weights, and
 * uses neither limits.cache_tokens nor the collective. It checks every tensor that loading will, except in a checkpoint
 * from ts_checkpoint_open_config, whose tensors are taken to be what its config says. */
ts_status ts_engine_plan(const ts_device_options *device, const ts_engine_setup *setup, ts_memory_plan *out);

/* Loads this rank's share, without the other ranks. The device and the collective must outlive the engine. A checkpoint
 * from ts_checkpoint_open_config gives random weights. */
ts_status ts_engine_create(ts_device *device, const ts_engine_setup *setup, ts_engine **out);
void ts_engine_destroy(ts_engine *engine); /* NULL is allowed */

/* On every rank. Decodes one token, so that a device which cannot run the model, or weights that give NaN, fail at
 * start. Says which kernels
 * served its GEMMs and attention: "tuned", "general" or "tuned and general". */
ts_status ts_engine_warm_up(ts_engine *engine, const char **kernels);

/* On every rank, after the warm-up. Times steps with several amounts of weights fetched into L2 during sums and
 * attention, and keeps the best, since the gain depends on the card. It does nothing on a device that cannot. */
typedef struct ts_prefetch_choice {
    size_t bytes;
    double seconds, seconds_without; /* of a step; 0 if nothing was timed */
} ts_prefetch_choice;
ts_status ts_engine_choose_prefetch(ts_engine *engine, ts_prefetch_choice *out);

const ts_target_config *ts_engine_config(const ts_engine *engine);
ts_view ts_engine_embedding(const ts_engine *engine);  /* this rank's rows of the table */
size_t ts_engine_token_bytes(const ts_engine *engine); /* of its keys and values in all layers, on this rank */
ts_page_pool *ts_engine_pages(ts_engine *engine);
size_t ts_engine_device_bytes(const ts_engine *engine); /* all that it has allocated */

/* As ts_device_watch, for the engine's device. */
void ts_engine_watch(ts_engine *engine, void (*watcher)(void *context), void *context);

/* As ts_cache_fill_random, for the target's cache. */
void ts_engine_fill_cache(ts_engine *engine, uint64_t seed);

/* For measuring with random weights. Draws the embedding anew, with a deviation of 1 about `centre`. What all tokens
 * then share makes them pick many of the same experts. */
void ts_engine_correlate_tokens(ts_engine *engine, float centre);

/* Points into the engine, and is valid until its next step. */
typedef struct ts_step_result {
    int length;              /* accepted rows, root included */
    const ts_accepted *path; /* [length]; a next.token of -1 after a row with logits means that they held NaN */
    const void *features;    /* [length, ts_feature_width] of the limits' dtype, in host memory; NULL without taps */
    /* [length, TS_MAX_TOP_LOGPROBS] if the item's processors ask for top_logprobs: that many of each row are set, for
     * the rows that have logits. */
    const ts_choice *alternatives;
    /* [outputs, TS_MAX_TOP_LOGPROBS] if the item has `scored` tokens: each row's first is that token and its score. */
    const ts_choice *scores;
} ts_step_result;

/* On every rank. Runs `count` items, of different sequences and within the limits, and fills as many results. A chain
 * is accepted whole. Each sequence's length grows by its accepted length. Any failure but TS_INVALID, which means that
 * nothing ran, is a fault of the device or of another rank. */
ts_status ts_engine_step(ts_engine *engine, const ts_taps *taps, const ts_step_item *items, int count,
                         ts_step_result *results);

/* On every rank. The same in two halves, for items that are masked. If any is, the first gives masks that allow every
 * token, and otherwise NULL. The caller fills them in, alike on all ranks, while a GPU runs the forward pass. The
 * second must follow unless the first failed. */
ts_status ts_engine_begin_step(ts_engine *engine, const ts_taps *taps, const ts_step_item *items, int count,
                               ts_token_masks **masks);
ts_status ts_engine_end_step(ts_engine *engine, const ts_step_item *items, int count, ts_step_result *results);

/* On every rank. Copies the logits of one item of the last step, [rows, vocabulary] for a tree, else [outputs,
 * vocabulary], unless `out` is NULL. */
ts_status ts_engine_read_logits(ts_engine *engine, int item, float *out);

/* Copies what the cache holds for one token of a sequence: ts_engine_token_bytes, as they are stored. A rank that
 * has no head keeps none. */
ts_status ts_engine_read_cache(ts_engine *engine, const ts_kv_sequence *sequence, int position, void *out);

#endif
