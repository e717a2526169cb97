/* Merges the lookup drafter's candidates into a model's tree, so that copied text runs past the model's depth.
 *
 * Each of lookup's edges gets a chance from what the two claim for it, corrected by what became of earlier edges with
 * like claims. The model's other edges share what is left, so a tree to which lookup adds nothing stays as it is. This
 * changes only speed, so whatever fails in it is left out. For one thread. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_MERGE_H
#define TS_DRAFTER_SVC_DRAFTERS_MERGE_H

#include "drafter_svc/drafters/drafter.h"

enum {
    TS_MAX_COPIED_NODES = 64 /* that lookup offers for one tree */
};

typedef struct ts_merger ts_merger;
typedef struct ts_merged_seq ts_merged_seq;

ts_status ts_merger_create(ts_merger **out);
void ts_merger_destroy(ts_merger *merger); /* after its sequences are closed; NULL is allowed */

/* Gives NULL if memory runs out. */
ts_merged_seq *ts_merger_open(ts_merger *merger, const ts_draft_seq *form);
void ts_merger_close(ts_merger *merger, ts_merged_seq *seq); /* NULL is allowed */

/* Replaces the query's tree by one within the same budget, which is valid until the next call with that `slot`, a
 * number under TS_DRAFT_CALL_SEQUENCES. It also learns from how the text went on after the sequence's last tree. */
void ts_merger_improve(ts_merger *merger, ts_merged_seq *seq, const ts_draft_query *query, int slot,
                       ts_draft_tree *tree);

#endif
