/* A DFlash, DFlash2 or DSpark drafter and its cache: takes in the target's features, and gives out trees. For one
 * thread. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DFLASH_DFLASH_H
#define TS_DRAFTER_SVC_DRAFTERS_DFLASH_DFLASH_H

#include "common/batch/sampling.h"
#include "common/cache/limits.h"
#include "common/cache/memory.h"
#include "common/cache/pages.h"
#include "common/weights/read_ahead.h"
#include "drafter_svc/drafters/dflash/config.h"
#include "drafter_svc/drafters/drafter.h"
#include "kernels/device.h"

extern const ts_drafter_kind TS_DFLASH_DRAFTER;

typedef struct ts_dflash ts_dflash;

/* The features of a sequence's next committed tokens. The caller has reserved pages for them. */
typedef struct ts_context_item {
    ts_kv_sequence *sequence; /* its length grows by `rows` */
    const void *features; /* [rows, taps * hidden], or [rows, hidden] if projected; in host memory of any alignment */
    ts_dtype dtype;       /* of the features; need not be the drafter's */
    int rows;
    bool projected; /* the verifier has applied `fc`; the same for all the items of a call */
} ts_context_item;

/* The caller has reserved pages for sequence->length + block tokens. */
typedef struct ts_draft_item {
    ts_kv_sequence *sequence; /* not changed */
    int32_t anchor;           /* the token at position sequence->length: chosen by the target, but not yet fed to it */
    int budget;               /* nodes besides the root: from 1 to TS_MAX_TREE_NODES - 1 */
    /* How the target will choose, so that the drafter can guess with its noise. A greedy tree is DDTree's. */
    ts_sampling sampling; /* the drafter heeds the bias and the cutoffs, but not the penalties */
} ts_draft_item;

typedef struct ts_dflash_setup {
    ts_checkpoint *drafter;
    const ts_dflash_config *config;
    ts_checkpoint *target; /* only its embedding and output head are read */
    const ts_target_config *target_config;
    ts_model_limits limits;
    ts_read_ahead *reading; /* or NULL; the plan fills it, and the load that follows uses it */
    int weight_bits;        /* 8 or 4 quantises the matrices and the output head, `fc` always to 8; 0 and 16 do not */
    const ts_view *lent_embedding; /* as in ts_drafter_setup */
    int beam_width;                /* of DSpark's search, or 0 for one that suits the budget */
} ts_dflash_setup;

/* The limits that the service runs with, so that `treespec plan` can use the same. */
ts_model_limits ts_dflash_limits(ts_dtype dtype);

/* The device must outlive the drafter; the checkpoints and configs need not. A checkpoint from
 * ts_checkpoint_open_config gives random weights. */
ts_status ts_dflash_create(ts_device *device, const ts_dflash_setup *setup, ts_dflash **out);
void ts_dflash_destroy(ts_dflash *dflash); /* NULL is allowed */

ts_page_pool *ts_dflash_pages(ts_dflash *dflash);
ts_memory_plan ts_dflash_memory(const ts_dflash *dflash);

/* As ts_cache_fill_random, for the drafter's cache. */
void ts_dflash_fill_cache(ts_dflash *dflash, uint64_t seed);

/* Appends context to at most max_sequences different sequences, with any number of rows. The features are read before
 * the call returns, but the device may still be working. */
ts_status ts_dflash_extend(ts_dflash *dflash, const ts_context_item *items, int count);

/* Drafts a tree for each of at most max_sequences items, valid until the next draft. It is only a root if the
 * drafter's logits were not finite. */
ts_status ts_dflash_draft(ts_dflash *dflash, const ts_draft_item *items, int count, ts_draft_tree *trees);

/* For comparison with references. Copies the first `rows` context rows of the last extend, after `fc` and
 * `hidden_norm`: [rows, hidden]. That extend must have had at most max_rows rows. */
ts_status ts_dflash_read_context(ts_dflash *dflash, int rows, float *out);
/* Copies the logits of one item of the last draft, [depths, the target's vocabulary], with its bias and noise, or for
 * DSpark before its Markov head. Tokens outside a reduced vocabulary get -FLT_MAX. */
ts_status ts_dflash_read_logits(ts_dflash *dflash, int item, float *out);

#endif
