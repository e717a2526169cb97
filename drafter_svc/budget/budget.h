/* `--budget auto`: decides for each round whether to draft, and how many of the drafted nodes to send, for the most
 * expected tokens a second. It is arithmetic on what it is told, and has no clock. */
#ifndef TS_DRAFTER_SVC_BUDGET_BUDGET_H
#define TS_DRAFTER_SVC_BUDGET_BUDGET_H

#include "drafter_svc/budget/cost_curve.h"

#include <stdbool.h>

enum {
    TS_MAX_AUTO_NODES = 64,   /* in one tree, besides its root */
    TS_CONTEXT_BANDS = 8,     /* under 4,096 tokens, and then one for each doubling */
    TS_MAX_BATCH_ROWS = 2048, /* A batch has more only for its roots, and for one tree that would otherwise never go. */
};

/* What has been learnt of rounds with one verifier. All zeros is nothing. */
typedef struct ts_round_costs {
    /* By the rows of a step. Each row attends to its whole context, so each band of contexts has its own curve. */
    ts_cost_curve verifying[TS_CONTEXT_BANDS];
    double overhead;                  /* seconds of a round trip besides that */
    double other_nodes, other_tokens; /* of other drafters, in a step */
    int mixed_steps;                  /* in a row, that also held prompts */

    /* From the last plan. */
    bool speculating; /* drafting for all sequences was expected to pay */
    int streak;       /* the plans in a row that said the same */
    double gain;      /* the speed that it promised, over plain decoding's */
    double plain_rows, plain_seconds;
    int context; /* the mean of its sequences' */
} ts_round_costs;

typedef struct ts_round_report {
    int nodes;                                /* that were sent, roots included */
    int context;                              /* the mean of their sequences' */
    int step_rows, other_nodes, other_tokens; /* as in Acceptance */
    double device_seconds, step_seconds;      /* likewise */
    double round_trip_seconds;
    bool waited; /* behind other work of this drafter, so that its round trip says nothing */
} ts_round_report;

void ts_round_costs_add(ts_round_costs *costs, const ts_round_report *report);

/* What has been learnt of the drafter. All zeros is nothing. */
typedef struct ts_budget {
    ts_cost_curve drafting;            /* by the sequences of a draft */
    double chances[TS_MAX_AUTO_NODES]; /* of a typical tree's nodes, best first */
    int trees;                         /* how many that is the mean of */
    int drafts;                        /* so far, while they are few */
    double probe_seconds;              /* what the last probe took */
    double probe_credit;               /* the seconds that may be spent on the next */
} ts_budget;

/* The sequences of a round. */
typedef struct ts_round_load {
    int sequences;
    double tokens;    /* of their contexts together */
    int automatic;    /* those whose trees are sized here, and can be drafted now */
    int sleeping;     /* those that could once they were woken */
    int fixed_drafts; /* those that have a budget of their own, above 0 */
    int fixed_nodes;  /* their budgets together */
    int verifiers;    /* that the drafter is feeding, this one included */
    int batches;      /* that take turns on this verifier, each with such a load: 1 or 2 */
} ts_round_load;

static inline int ts_round_load_context(const ts_round_load *load) {
    return load->sequences > 0 ? (int)(load->tokens / load->sequences) : 0;
}

typedef struct ts_draft_plan {
    int drafts;    /* of the automatic sequences */
    int nodes;     /* to draft for each, besides its root */
    bool is_probe; /* it is not expected to pay, and only keeps the chances up to date */
} ts_draft_plan;

/* Whether two half batches, one drafted while the other is verified, would beat one whole batch. */
bool ts_budget_overlap_pays(const ts_budget *budget, const ts_round_costs *costs, const ts_round_load *whole);

/* Call once for each round, before drafting. */
ts_draft_plan ts_budget_plan(ts_budget *budget, ts_round_costs *costs, const ts_round_load *load);

/* What a round's time is worth, as far as it is known. */
typedef struct ts_draft_prices {
    double rate;         /* tokens a second, or 0 */
    double least_chance; /* of a node that is worth its row of the step */
    double child_chance; /* that a node's best child is right, if the node is */
} ts_draft_prices;

ts_draft_prices ts_budget_prices(const ts_budget *budget, const ts_round_costs *costs, const ts_round_load *load,
                                 const ts_draft_plan *plan);

/* Drafting has not paid for a while, so sequences should sleep: even their features are not worth their cost. */
bool ts_budget_is_dormant(const ts_budget *budget, const ts_round_costs *costs);

/* Whether to wake a sequence, for which the verifier must then compute `missed` tokens again, if it has `remaining` to
 * generate. Now and then that is so only to have one to probe. */
bool ts_budget_wakes(ts_budget *budget, const ts_round_costs *costs, int missed, int remaining);

/* `sequences` were drafted for in all. A time is not typical if it holds a prompt or the recording of a graph. */
void ts_budget_add_draft(ts_budget *budget, const ts_draft_plan *plan, int sequences, double seconds, bool is_typical);

/* The trees that a plan's drafts gave. */
typedef struct ts_drafted_trees {
    /* [plan->drafts, plan->nodes]: the chances of a tree's nodes, which never rise, with 0 where it has no node. */
    const float *chances;
    const int *contexts; /* [plan->drafts]: the tokens before each */
} ts_drafted_trees;

/* Fills `sizes` with how many nodes of each tree to send. */
void ts_budget_cut(ts_budget *budget, const ts_round_costs *costs, const ts_round_load *load, const ts_draft_plan *plan,
                   const ts_drafted_trees *trees, int *sizes);

#endif
