/* The interface of a drafter: whatever guesses trees of tokens for the target to verify. Each kind implements it in a
 * folder of its own, and has one line in registry.c. A drafter knows no request, verifier or wire, and is for one
 * thread. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DRAFTER_H
#define TS_DRAFTER_SVC_DRAFTERS_DRAFTER_H

#include "common/base/buffer.h"
#include "common/base/engine_options.h"
#include "common/batch/sampling.h"
#include "common/cache/memory.h"
#include "common/cache/pages.h"
#include "common/decoder/projection.h"
#include "common/weights/read_ahead.h"

enum {
    TS_DRAFT_CALL_SEQUENCES = 64 /* the most that one flush or one proposal takes */
};

/* A draft tree in best-first order, so that any prefix is the best tree of its size. The arrays are [nodes], and
 * borrowed. */
typedef struct ts_draft_tree {
    int nodes; /* root included */
    const int32_t *tokens;
    const int32_t *parents; /* earlier nodes, and -1 for the root */
    const double *scores;   /* each node's log-probability of being reached */
} ts_draft_tree;

/* Memory for one. */
typedef struct ts_tree_room {
    int32_t tokens[TS_MAX_TREE_NODES], parents[TS_MAX_TREE_NODES];
    double scores[TS_MAX_TREE_NODES];
} ts_tree_room;

/* What a drafter is made from. A kind that has no weights gets only the target's config. */
typedef struct ts_drafter_setup {
    const char *word; /* or NULL: what chooses its kind, in place of a checkpoint of its own */
    const ts_target_config *target_config;
    ts_checkpoint *target, *drafter; /* from ts_checkpoint_open_config, they give random weights */
    int named_tokens;                /* the ids that the target's tokenizer names; 0 if it has none */
    ts_device *device;               /* It must outlive the drafter; nothing else here needs to. */
    ts_dtype dtype;                  /* of activations and the cache */
    int weight_bits;                 /* 16, 8 or 4 */
    int cache_tokens;
    bool caches_prefixes;
    ts_draft_shape shape;
    const ts_view
        *lent_embedding;    /* or NULL: the target's, which a verifier in this process holds on the same device */
    ts_read_ahead *reading; /* or NULL; the plan fills it, and the load that follows uses it */
} ts_drafter_setup;

/* What a drafter's config says of it. */
typedef struct ts_drafter_info {
    ts_taps taps;   /* the target's layers whose features it takes, which may be none */
    int max_depth;  /* of its trees */
    int draft_rows; /* that a draft puts in its cache after the context */
    bool is_cheap;  /* Its drafts cost nothing beside a step, so no round is better off without them. */
} ts_drafter_info;

typedef struct ts_drafter_kind ts_drafter_kind;

/* The first member of each kind's own struct. */
typedef struct ts_drafter {
    const ts_drafter_kind *kind;
    ts_drafter_info info;
    ts_device *device;         /* or NULL */
    const ts_page_pool *pages; /* of its paged cache, or NULL */
    ts_memory_plan memory;     /* what it has allocated on the device */
} ts_drafter;

/* How the target's features arrive, a row for each committed token. */
typedef struct ts_feature_format {
    ts_dtype dtype;
    size_t row_bytes; /* 0 if there are no taps */
    bool projected;   /* The verifier has applied the drafter's `fc`. */
} ts_feature_format;

/* One text that is being drafted for. It is the first member of each kind's own struct. */
typedef struct ts_draft_seq {
    const ts_buffer *text; /* int32_t: its tokens, which only grow. The caller owns them, and the last is the root. */
    int max_length;        /* that the text may reach */
    ts_feature_format features;
    uint64_t cache_salt; /* It may share cached prefixes only with texts that have the same. */
} ts_draft_seq;

static inline int ts_draft_seq_length(const ts_draft_seq *seq) {
    return (int)(seq->text->bytes / sizeof(int32_t));
}

static inline int32_t ts_draft_seq_root(const ts_draft_seq *seq) {
    return ((const int32_t *)seq->text->data)[ts_draft_seq_length(seq) - 1];
}

/* Where a sequence stands when its drafter is asked whether it is behind. */
typedef enum ts_draft_moment {
    TS_DRAFT_IN_PROMPT,
    TS_DRAFT_AT_AN_END, /* of its prompt, of its output, or of its drafting */
    TS_DRAFT_IN_OUTPUT,
} ts_draft_moment;

typedef struct ts_draft_query {
    ts_draft_seq *seq;
    int budget;           /* nodes besides the root: from 1 to TS_MAX_TREE_NODES - 1 */
    ts_sampling sampling; /* how the target will choose, so that a drafter can guess with its noise */
} ts_draft_query;

/* Decides, for a drafter that takes a pass for each depth, whether the next is worth its time. It is told the scores of
 * the nodes that would get children, and how long the last pass took. */
typedef struct ts_depth_rule {
    bool (*goes_deeper)(const struct ts_depth_rule *rule, const double *scores, int count, double pass_seconds);
} ts_depth_rule;

struct ts_drafter_kind {
    /* A kind is chosen either by a word, as in `--drafter lookup`, or by a checkpoint that it recognises. */
    const char *word;
    bool (*recognises)(const ts_checkpoint *checkpoint);

    /* Reads only configs. Refuses a drafter that was made for another target. */
    ts_status (*describe)(const ts_drafter_setup *setup, ts_drafter_info *out);
    /* The device may be one that only counts. */
    ts_status (*create)(const ts_drafter_setup *setup, ts_drafter **out);
    void (*destroy)(ts_drafter *drafter); /* after its sequences are closed */

    /* Starts a sequence like `form`. Of the text's first `context` tokens, *cached need no features, since the prefix
     * cache has them. */
    ts_status (*open)(ts_drafter *drafter, const ts_draft_seq *form, int context, ts_draft_seq **out, int *cached);
    /* Returns how many of its tokens stay in the prefix cache. */
    int (*close)(ts_drafter *drafter, ts_draft_seq *seq);

    /* Keeps the features of the next committed tokens. It is NULL in a kind that has no taps. */
    ts_status (*append)(ts_drafter *drafter, ts_draft_seq *seq, const void *features, int rows);
    /* Sets cache aside for a draft after `context` tokens. Fails with TS_EXHAUSTED while others hold it, and with
     * TS_UNSUPPORTED if the context is too long for this drafter. It may be NULL. */
    ts_status (*reserve)(ts_drafter *drafter, ts_draft_seq *seq, int context);
    /* Whether the sequence should be flushed now, without waiting for a round. */
    bool (*is_behind)(const ts_drafter *drafter, const ts_draft_seq *seq, ts_draft_moment moment);
    /* Takes in what the sequences have gained, and gives the most tokens that one had. */
    ts_status (*flush)(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, int *most_tokens);
    /* Gives a tree for each flushed sequence, valid until the next proposal. The rule may be NULL. */
    ts_status (*propose)(ts_drafter *drafter, const ts_draft_query *queries, int count, const ts_depth_rule *rule,
                         ts_draft_tree *trees);

    /* `bench step` times only a kind that has the first two. `pretend` makes a sequence hold `context` tokens of a
     * cache that `fill_cache` has made random, with room for the rest of its text and a draft. `read_logits`, which may
     * be NULL, copies those of the last proposal's first tree: [max_depth, the target's vocabulary]. */
    void (*fill_cache)(ts_drafter *drafter);
    ts_status (*pretend)(ts_drafter *drafter, ts_draft_seq *seq, int context);
    ts_status (*read_logits)(ts_drafter *drafter, float *out);
};

#endif
