/* Improves the trees of any drafter with what a request knows of its own output. A prediction adds the branches that
 * the lookup drafter finds in it. A grammar takes out the nodes that it forbids, and adds the tokens that it forces.
 * This changes only speed, so whatever fails in it is left out. For one thread at a time. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_GUIDE_H
#define TS_DRAFTER_SVC_DRAFTERS_GUIDE_H

#include "common/grammar/grammar.h"
#include "drafter_svc/drafters/drafter.h"

typedef struct ts_guide ts_guide;

typedef struct ts_guide_setup {
    const ts_buffer *text; /* int32_t: the prompt, and then the output. It must outlive the guide. If it is cut back, it
                              must grow again as it was. */
    int prompt_length, max_length;
    ts_grammar *grammar;       /* or NULL; it takes a reference */
    const int32_t *prediction; /* It is copied. */
    size_t prediction_count;
} ts_guide_setup;

/* Gives NULL if there is neither a grammar nor a prediction. */
ts_status ts_guide_create(const ts_guide_setup *setup, ts_guide **out);
void ts_guide_destroy(ts_guide *guide); /* NULL is allowed */

/* How many nodes to ask the drafter for, so that others can take the rows of those that are pruned. */
int ts_guide_draft_budget(const ts_guide *guide, int budget); /* NULL is allowed */

/* Replaces a tree whose root is the text's last token by one of at most `budget` other nodes, which is valid until the
 * next call. It may be deeper. */
void ts_guide_improve(ts_guide *guide, int budget, ts_draft_tree *tree);

#endif
