#include "drafter_svc/scheduler/tree_budget.h"

#include "drafter_svc/budget/depth.h"
#include "drafter_svc/metrics.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <math.h>

enum {
    TYPICAL_OUTPUT_TOKENS = 256
};

int ts_tree_budget_most_nodes(const ts_request *request, const ts_welcome *limits) {
    if (request->draft == NULL) {
        return 0;
    }
    int budget = request->budget == TS_AUTO_BUDGET ? TS_MAX_AUTO_NODES : request->budget;
    int64_t room = (int64_t)limits->max_context - ts_request_context(request);
    return (int)fmax(0, fmin(budget, fmin((double)room, limits->max_tree_nodes) - 1));
}

/* The last token of an output needs no draft. */
static bool is_automatic(const ts_request *request, const ts_welcome *limits) {
    return request->budget == TS_AUTO_BUDGET && ts_tree_budget_most_nodes(request, limits) > 0 &&
           ts_request_context(request) + 2 < request->max_length;
}

int ts_tree_budget_fixed_nodes(const ts_request *request, const ts_welcome *limits) {
    return request->budget != TS_AUTO_BUDGET ? ts_tree_budget_most_nodes(request, limits) : 0;
}

void ts_tree_budget_count(ts_round_load *load, const ts_request *request, const ts_welcome *limits) {
    load->sequences++;
    load->tokens += ts_request_context(request);
    load->automatic += is_automatic(request, limits);
    load->sleeping += request->placement.asleep;
    load->fixed_drafts += ts_tree_budget_fixed_nodes(request, limits) > 0;
    load->fixed_nodes += ts_tree_budget_fixed_nodes(request, limits);
}

static ts_calibration *calibration_for(ts_tree_budget *budgets, const ts_request *request) {
    return request->sampling.temperature > 0 ? &budgets->sampled : &budgets->greedy;
}

/* Lists the requests to draft for, the automatic ones first, and gives the others their roots. */
static ts_status sort_requests(ts_tree_budget *budgets, const ts_tree_budget_round *round, const ts_draft_plan *plan,
                               ts_round_batch *batch) {
    int automatic = 0;
    int fixed = 0;
    int first = plan->is_probe ? (int)(budgets->probes++ * plan->drafts % round->load.sequences) : 0;
    for (int i = 0; i < round->load.sequences; i++) {
        ts_request *request = round->requests[(first + i) % round->load.sequences];
        int place = -1;
        if (ts_tree_budget_fixed_nodes(request, round->limits) > 0) {
            place = plan->drafts + fixed++;
            budgets->sizes[place] = ts_tree_budget_fixed_nodes(request, round->limits);
        } else if (automatic < plan->drafts && is_automatic(request, round->limits)) {
            place = automatic++;
            budgets->sizes[place] = ts_min(plan->nodes, ts_tree_budget_most_nodes(request, round->limits));
        }
        if (place >= 0) {
            budgets->drafted[place] = request;
        } else {
            TS_TRY(ts_drafting_add_root(request, batch));
        }
    }
    ts_metric_add(ts_metrics()->fallbacks[TS_FALLBACK_NO_GAIN],
                  round->load.automatic + round->load.sleeping - plan->drafts);
    return TS_OK;
}

/* The automatic trees lie in the batch from `first` on. */
static void cut_trees(ts_tree_budget *budgets, const ts_tree_budget_round *round, const ts_draft_plan *plan,
                      const ts_round_batch *batch, int first) {
    for (int i = 0; i < plan->drafts; i++) {
        ts_draft_tree tree = ts_round_batch_draft(batch, first + i);
        const ts_calibration *calibration = calibration_for(budgets, budgets->drafted[i]);
        budgets->contexts[i] = ts_request_context(budgets->drafted[i]);
        /* A tree can be cut only at its end, so no node may count for more than the one before it. */
        double chance = 1;
        for (int node = 1; node <= plan->nodes; node++) {
            chance = node < tree.nodes ? fmin(chance, ts_calibration_chance(calibration, tree.scores[node])) : 0;
            budgets->chances[i * plan->nodes + node - 1] = (float)chance;
        }
    }
    ts_budget_cut(&budgets->budget, round->costs, &round->load, plan,
                  &(ts_drafted_trees){budgets->chances, budgets->contexts}, budgets->sizes);
    for (int i = 0; i < plan->drafts; i++) {
        ts_round_batch_entry(batch, first + i)->sent = 1 + budgets->sizes[i];
    }
}

static long graph_recordings(const ts_drafter *drafter) {
    return drafter->device != NULL ? ts_device_describe(drafter->device)->graph_recordings : 0;
}

/* Cheap drafts are made even if the typical tree does not pay, since the next may be a long repeat. The cut decides. */
static ts_draft_plan plan_round(ts_tree_budget *budgets, const ts_tree_budget_round *round) {
    ts_draft_plan plan = ts_budget_plan(&budgets->budget, round->costs, &round->load);
    return ts_drafting_is_cheap(round->drafting) ? (ts_draft_plan){round->load.automatic, TS_MAX_AUTO_NODES, false}
                                                 : plan;
}

typedef struct priced_depth {
    ts_depth_rule rule;
    ts_draft_prices prices;
    const ts_calibration *calibration;
} priced_depth;

static bool goes_deeper(const ts_depth_rule *rule, const double *scores, int count, double pass_seconds) {
    const priced_depth *self = (const priced_depth *)rule;
    return ts_depth_pays(&self->prices, self->calibration, scores, count, pass_seconds);
}

/* A request with a budget of its own gets the best tree of that size, however deep, and the others go along. */
static ts_status draft(ts_tree_budget *budgets, const ts_tree_budget_round *round, const ts_draft_plan *plan,
                       ts_round_batch *batch) {
    priced_depth depth = {{goes_deeper},
                          ts_budget_prices(&budgets->budget, round->costs, &round->load, plan),
                          calibration_for(budgets, budgets->drafted[0])};
    int fixed = round->load.fixed_drafts;
    return ts_drafting_add_trees(round->drafting, budgets->drafted, budgets->sizes, plan->drafts + fixed,
                                 fixed == 0 ? &depth.rule : NULL, batch);
}

static ts_status add_trees(ts_tree_budget *budgets, const ts_tree_budget_round *round, ts_round_batch *batch) {
    ts_draft_plan plan = plan_round(budgets, round);
    TS_TRY(sort_requests(budgets, round, &plan, batch));
    int first = batch->count;
    int count = plan.drafts + round->load.fixed_drafts;
    if (count == 0) {
        return TS_OK;
    }
    long recordings = graph_recordings(round->drafting->drafter);
    double start = ts_clock_seconds();
    int most_rows = ts_drafting_catch_up(round->drafting, budgets->drafted, count);
    TS_TRY(draft(budgets, round, &plan, batch));
    double seconds = ts_clock_seconds() - start;
    ts_metric_observe(ts_metrics()->draft_seconds, seconds, 1);
    bool is_typical = most_rows <= count * ts_drafting_longest_path(round->drafting) &&
                      recordings == graph_recordings(round->drafting->drafter);
    ts_budget_add_draft(&budgets->budget, &plan, count, seconds, is_typical);
    if (plan.is_probe) {
        ts_calibration_fade(&budgets->greedy);
        ts_calibration_fade(&budgets->sampled);
    }
    if (plan.drafts > 0) {
        cut_trees(budgets, round, &plan, batch, first);
    }
    return TS_OK;
}

ts_status ts_tree_budget_add_trees(ts_tree_budget *budgets, const ts_tree_budget_round *round, ts_round_batch *batch) {
    TS_TRY(add_trees(budgets, round, batch));
    if (ts_drafting_is_cheap(round->drafting) || !round->limits->drops_features ||
        !ts_budget_is_dormant(&budgets->budget, round->costs)) {
        return TS_OK;
    }
    for (int i = 0; i < round->load.sequences; i++) {
        ts_request *request = round->requests[i];
        if (request->budget == TS_AUTO_BUDGET && request->draft != NULL && request->draft->features.row_bytes > 0) {
            TS_TRY(ts_buffer_append(&batch->sleepers, &request->placement.id, sizeof request->placement.id));
            request->placement.asleep = true;
            request->placement.feature_bytes = 0;
        }
    }
    return TS_OK;
}

bool ts_tree_budget_wakes(ts_tree_budget *budgets, const ts_round_costs *costs, const ts_request *request) {
    if (!request->placement.asleep) {
        return false;
    }
    /* Few outputs reach their limit. One that has run for a while is likely to run as long again. */
    int context = ts_request_context(request);
    int remaining =
        ts_min(request->max_length - context, ts_max(context - request->prompt_length, TYPICAL_OUTPUT_TOKENS));
    return ts_budget_wakes(&budgets->budget, costs, context - request->placement.features_from, remaining);
}

/* The target's choice is known after every node that was sent. So each child of one shows whether it was right, whether
 * or not it was sent itself, and the drafter is judged even when only roots go out. */
void ts_tree_budget_learn(ts_tree_budget *budgets, const ts_round_batch *batch, int index, const ts_path *path) {
    const ts_batch_entry *entry = ts_round_batch_entry(batch, index);
    ts_draft_tree tree = ts_round_batch_draft(batch, index);
    ts_calibration *calibration = calibration_for(budgets, entry->request);
    int reached = 0;
    int depth = 0;
    for (int node = 1; node < tree.nodes; node++) {
        if (tree.parents[node] < entry->sent) {
            bool right =
                tree.parents[node] == reached && depth < path->length && tree.tokens[node] == path->tokens[depth];
            ts_calibration_add(calibration, tree.scores[node], right);
            reached = right ? node : reached;
            depth += right;
        }
    }
}
