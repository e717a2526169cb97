#include "drafter_svc/budget/budget.h"

#include "kernels/base/arithmetic.h"

#include <limits.h>
#include <math.h>

enum {
    SMALL_DRAFT_NODES = 16, /* drafts have one of two sizes, as each needs graphs of its own */
    PROBE_DRAFTS = 2,
    REMEMBERED_TREES = 48,
    PRIOR_TREES = 2,  /* what the belief in a good drafter weighs */
    TRIAL_DRAFTS = 4, /* the first ones, which are made whatever they promise */
    FRESH_TREES = 24, /* Until it has seen so many, probes are frequent and no sequence sleeps. */
    MIXED_STEPS_PASSED_OVER = 8,
    ROUNDS_BEFORE_SLEEP = 24,
    ROUNDS_BEFORE_WAKING = 4,
    PLAIN_ROUNDS_AN_AGE = 4, /* trying larger steps again is dearer from plain decoding, so it is done less often */
    PROMPT_STEP_ROWS = 512,
    FIRST_BAND_TOKENS = 4096,
    LEVELS = 128,
    LEVELS_AN_OCTAVE = 12,
};

static const double PROBE_SHARE = 0.01; /* of the time in which nothing else is drafted */
/* On a shared CPU a probe costs about three times its own time, as it pushes a small target out of the cache. */
static const double FRESH_PROBE_SHARE = 0.04;
static const double PROBE_WEIGHT = 0.3;
static const double HYSTERESIS = 1.02;
static const double WAKING_MARGIN = 1.15;
static const double OVERLAP_MARGIN = 1.1;
static const double COST_WEIGHT = 0.2;
static const double SMALLEST_JUMP_SECONDS = 50e-6;

/* The context that doubles what a node adds to a step. It only ranks the nodes of one round, so it can be rough. */
static const float DOUBLING_CONTEXT = 32768;

static int band_of(int context) {
    int band = 0;
    for (int end = FIRST_BAND_TOKENS; context >= end && band < TS_CONTEXT_BANDS - 1; end *= 2) {
        band++;
    }
    return band;
}

static bool is_time_to_age(const ts_round_costs *costs) {
    return costs->speculating || costs->streak % PLAIN_ROUNDS_AN_AGE == 0;
}

void ts_round_costs_add(ts_round_costs *costs, const ts_round_report *report) {
    int tree_rows = report->nodes + report->other_nodes;
    int prompt_rows = ts_max(0, report->step_rows - tree_rows);
    costs->mixed_steps = prompt_rows > 0 ? ts_min(costs->mixed_steps, MIXED_STEPS_PASSED_OVER) + 1 : 0;
    /* Such a step tells little of trees, but under a stream of short requests there is no other kind. */
    if (prompt_rows > 0 && (costs->mixed_steps <= MIXED_STEPS_PASSED_OVER || 2 * prompt_rows > tree_rows)) {
        return;
    }
    /* A step with a prompt has no graph, so the device works while it is launched, and the wait is only a part. */
    double device_seconds = prompt_rows > 0 ? report->step_seconds : report->device_seconds;
    device_seconds = device_seconds > 0 ? device_seconds : report->round_trip_seconds;
    ts_cost_curve *verifying = &costs->verifying[band_of(report->context)];
    if (is_time_to_age(costs)) {
        ts_cost_curve_age(verifying);
    }
    ts_cost_curve_add(verifying, tree_rows + prompt_rows, device_seconds);
    costs->other_nodes += COST_WEIGHT * (report->other_nodes - costs->other_nodes);
    costs->other_tokens += COST_WEIGHT * (report->other_tokens - costs->other_tokens);
    if (!report->waited) {
        /* The recording of a graph is part of a round trip, but only once. */
        double most = 2 * costs->overhead + SMALLEST_JUMP_SECONDS;
        double overhead = fmax(0, fmin(report->round_trip_seconds - device_seconds, most));
        costs->overhead += COST_WEIGHT * (overhead - costs->overhead);
    }
}

/* The nodes that a round could send, counted on a logarithmic scale of their chance over their relative cost, best
 * level first. */
typedef struct candidates {
    int counts[LEVELS];
    double sums[LEVELS];
    int total;
} candidates;

/* `cost` is at least 1. */
static int level_of(float chance, float cost) {
    return (int)fminf(-log2f(chance / cost) * LEVELS_AN_OCTAVE, LEVELS);
}

static void add_candidates(candidates *all, float chance, float cost, int count) {
    int level = level_of(chance, cost);
    if (level < LEVELS) {
        all->counts[level] += count;
        all->sums[level] += (double)chance * count;
        all->total += count;
    }
}

static double tokens_of_best(const candidates *all, int nodes) {
    double tokens = 0;
    for (int level = 0; nodes > 0; level++) {
        int taken = ts_min(nodes, all->counts[level]);
        tokens += taken > 0 ? all->sums[level] * taken / all->counts[level] : 0;
        nodes -= taken;
    }
    return tokens;
}

/* Before any tree has been seen, a good drafter's. */
static double typical_chance(const ts_budget *budget, int node) {
    return budget->trees > 0 ? budget->chances[node] : 0.8 / (1 + 0.5 * node);
}

static candidates typical_candidates(const ts_budget *budget, int trees) {
    candidates all = {0};
    for (int node = 0; node < TS_MAX_AUTO_NODES; node++) {
        add_candidates(&all, (float)typical_chance(budget, node), 1, trees);
    }
    return all;
}

/* A round, but for the number of nodes that are added to it. */
typedef struct round_model {
    const ts_round_costs *costs;
    const ts_round_load *load;
    const ts_cost_curve *verifying; /* at the load's contexts */
    double rows, tokens;            /* of the step without them */
    double draft_seconds;
} round_model;

static round_model model_of(const ts_budget *budget, const ts_round_costs *costs, const ts_round_load *load,
                            int drafts) {
    round_model model = {.costs = costs,
                         .load = load,
                         .verifying = &costs->verifying[band_of(ts_round_load_context(load))],
                         .rows = load->sequences + load->fixed_nodes + round(costs->other_nodes),
                         .tokens = load->sequences + costs->other_tokens,
                         .draft_seconds = ts_cost_curve_at(&budget->drafting, load->fixed_drafts + drafts)};
    int fixed_size = load->fixed_drafts > 0 ? ts_min(load->fixed_nodes / load->fixed_drafts, TS_MAX_AUTO_NODES) : 0;
    for (int node = 0; node < fixed_size; node++) {
        model.tokens += load->fixed_drafts * typical_chance(budget, node);
    }
    return model;
}

/* From one round of a batch to its next: its own path, unless the verifier or the drafter is the bottleneck. */
static double cycle_seconds(const round_model *model, int nodes) {
    const ts_round_load *load = model->load;
    double verifying = ts_cost_curve_at(model->verifying, model->rows + nodes);
    double own_path = model->draft_seconds + verifying + model->costs->overhead;
    return fmax(own_path, load->batches * fmax(verifying, load->verifiers * model->draft_seconds));
}

typedef struct choice {
    int nodes;
    double rate; /* tokens a second */
} choice;

static choice best_choice(const round_model *model, const candidates *all, int most_nodes) {
    most_nodes = ts_min(most_nodes, all->total);
    if (model->verifying->count == 0) {
        return (choice){most_nodes, INFINITY};
    }
    choice best = {0, model->tokens / cycle_seconds(model, 0)};
    for (int knot = 0, nodes = 0; knot < TS_COST_KNOTS && nodes < most_nodes; knot++) {
        nodes = ts_min(ts_cost_knot(knot) - (int)model->rows, most_nodes);
        double rate = nodes > 0 ? (model->tokens + tokens_of_best(all, nodes)) / cycle_seconds(model, nodes) : 0;
        best = rate > best.rate ? (choice){nodes, rate} : best;
    }
    return best;
}

static choice expected_choice(const ts_budget *budget, const ts_round_costs *costs, const ts_round_load *load,
                              int drafts) {
    round_model model = model_of(budget, costs, load, drafts);
    candidates all = typical_candidates(budget, drafts);
    return best_choice(&model, &all, all.total);
}

bool ts_budget_overlap_pays(const ts_budget *budget, const ts_round_costs *costs, const ts_round_load *whole) {
    if (whole->sequences < 2 || whole->automatic + whole->fixed_drafts == 0) {
        return false;
    }
    ts_round_load half = {.sequences = ts_ceil_div(whole->sequences, 2),
                          .automatic = ts_ceil_div(whole->automatic, 2),
                          .fixed_drafts = ts_ceil_div(whole->fixed_drafts, 2),
                          .fixed_nodes = ts_ceil_div(whole->fixed_nodes, 2),
                          .verifiers = whole->verifiers,
                          .batches = 2};
    half.tokens = whole->tokens * half.sequences / whole->sequences;
    double one = fmax(expected_choice(budget, costs, whole, whole->automatic).rate,
                      expected_choice(budget, costs, whole, 0).rate);
    double two = expected_choice(budget, costs, &half, half.automatic).rate * whole->sequences / half.sequences;
    return two > OVERLAP_MARGIN * one;
}

static double probe_cost(const ts_budget *budget) {
    return fmax(budget->probe_seconds, ts_cost_curve_at(&budget->drafting, 1));
}

static ts_draft_plan plan_probe(ts_budget *budget, const ts_round_costs *costs, const ts_round_load *load) {
    double share = budget->trees < FRESH_TREES ? FRESH_PROBE_SHARE : PROBE_SHARE;
    budget->probe_credit += share * costs->plain_seconds / load->verifiers / load->batches;
    if (load->automatic == 0 || budget->probe_credit < probe_cost(budget)) {
        return (ts_draft_plan){0};
    }
    budget->probe_credit = 0;
    return (ts_draft_plan){ts_min(load->automatic, PROBE_DRAFTS), SMALL_DRAFT_NODES, true};
}

ts_draft_plan ts_budget_plan(ts_budget *budget, ts_round_costs *costs, const ts_round_load *load) {
    if (load->automatic + load->sleeping == 0) {
        return (ts_draft_plan){0};
    }
    if (is_time_to_age(costs)) {
        ts_cost_curve_age(&budget->drafting);
    }
    round_model plain = model_of(budget, costs, load, 0);
    costs->plain_rows = plain.rows;
    costs->plain_seconds = cycle_seconds(&plain, 0);
    costs->context = ts_round_load_context(load);
    double plain_rate = plain.verifying->count > 0 ? plain.tokens / costs->plain_seconds : 1;
    choice for_all = expected_choice(budget, costs, load, load->automatic + load->sleeping);
    costs->gain = for_all.rate / plain_rate;
    bool pays = for_all.nodes > 0 && costs->gain > (costs->speculating ? 1 / HYSTERESIS : HYSTERESIS);
    bool is_trial = budget->drafts < TRIAL_DRAFTS && load->automatic > 0;
    pays = pays || is_trial;
    costs->streak = pays == costs->speculating && costs->streak < INT_MAX ? costs->streak + 1 : 1;
    costs->speculating = pays;

    choice now = pays && load->sleeping > 0 ? expected_choice(budget, costs, load, load->automatic) : for_all;
    if (!is_trial && (!pays || now.nodes == 0 || now.rate * HYSTERESIS <= plain_rate)) {
        return plan_probe(budget, costs, load);
    }
    bool is_small = now.nodes <= load->automatic * SMALL_DRAFT_NODES * 3 / 4;
    return (ts_draft_plan){load->automatic, is_small ? SMALL_DRAFT_NODES : TS_MAX_AUTO_NODES, false};
}

/* A step's time rises in jumps, so a row's price is read from the first node of a typical tree that is left out. */
ts_draft_prices ts_budget_prices(const ts_budget *budget, const ts_round_costs *costs, const ts_round_load *load,
                                 const ts_draft_plan *plan) {
    ts_draft_prices prices = {.child_chance = typical_chance(budget, 0)};
    round_model model = model_of(budget, costs, load, plan->drafts);
    if (model.verifying->count > 0) {
        choice best = expected_choice(budget, costs, load, plan->drafts);
        prices.rate = best.rate;
        prices.least_chance =
            typical_chance(budget, ts_min(best.nodes / ts_max(plan->drafts, 1), TS_MAX_AUTO_NODES - 1));
    }
    return prices;
}

bool ts_budget_is_dormant(const ts_budget *budget, const ts_round_costs *costs) {
    return budget->trees >= FRESH_TREES && !costs->speculating && costs->streak >= ROUNDS_BEFORE_SLEEP;
}

bool ts_budget_wakes(ts_budget *budget, const ts_round_costs *costs, int missed, int remaining) {
    bool pays = costs->speculating && costs->streak >= ROUNDS_BEFORE_WAKING && costs->gain > WAKING_MARGIN;
    double own_share = costs->plain_seconds / costs->plain_rows; /* of a round, which the sequence also sits out */
    if (!pays && budget->probe_credit < 2 * probe_cost(budget) + own_share) {
        return false;
    }
    int rows = ts_min(missed, PROMPT_STEP_ROWS);
    const ts_cost_curve *verifying = &costs->verifying[band_of(costs->context)];
    double step = ts_cost_curve_at(verifying, costs->plain_rows + rows);
    double cost = own_share + (step - ts_cost_curve_at(verifying, costs->plain_rows)) * missed / ts_max(rows, 1);
    if (pays && remaining * own_share * (1 - 1 / costs->gain) > cost) {
        return true;
    }
    if (budget->probe_credit < 2 * probe_cost(budget) + cost) {
        return false;
    }
    budget->probe_credit = probe_cost(budget);
    return true;
}

void ts_budget_add_draft(ts_budget *budget, const ts_draft_plan *plan, int sequences, double seconds, bool is_typical) {
    if (plan->is_probe) {
        /* One that had to record a graph must not put the next off for long. */
        budget->probe_seconds = fmin(seconds, 2 * probe_cost(budget) + SMALLEST_JUMP_SECONDS);
    }
    if (is_typical) {
        ts_cost_curve_add(&budget->drafting, sequences, seconds);
    }
}

static void remember_trees(ts_budget *budget, const ts_draft_plan *plan, const float *chances) {
    double weight =
        fmin(1, fmax((double)plan->drafts / ts_min(PRIOR_TREES + budget->trees + plan->drafts, REMEMBERED_TREES),
                     plan->is_probe ? PROBE_WEIGHT : 0));
    double mean = 0;
    for (int node = 0; node < TS_MAX_AUTO_NODES; node++) {
        if (node < plan->nodes) {
            mean = 0;
            for (int tree = 0; tree < plan->drafts; tree++) {
                mean += (double)chances[tree * plan->nodes + node] / plan->drafts;
            }
        } else {
            mean *= (node - 0.5) / (node + 1); /* beyond the draft, chances fall about as the rank to the power 1.5 */
        }
        budget->chances[node] = typical_chance(budget, node) + weight * (mean - typical_chance(budget, node));
    }
    budget->trees = ts_min(budget->trees + plan->drafts, REMEMBERED_TREES);
    budget->drafts = ts_min(budget->drafts + 1, TRIAL_DRAFTS);
}

/* Of a node of that tree, over that of one after the shortest context. */
static float relative_cost(const ts_drafted_trees *trees, int tree, int shortest) {
    return (DOUBLING_CONTEXT + (float)trees->contexts[tree]) / (DOUBLING_CONTEXT + (float)shortest);
}

/* Takes whole levels, and deals what is left to the nodes of the next. A tree's levels never fall, so each gives a
 * prefix. */
static void deal(const candidates *all, int nodes, const ts_draft_plan *plan, const ts_drafted_trees *trees,
                 int shortest, int *sizes) {
    int last_level = 0;
    for (; nodes > all->counts[last_level]; last_level++) {
        nodes -= all->counts[last_level];
    }
    for (int tree = 0; tree < plan->drafts; tree++) {
        for (sizes[tree] = 0; sizes[tree] < plan->nodes; sizes[tree]++) {
            int level =
                level_of(trees->chances[tree * plan->nodes + sizes[tree]], relative_cost(trees, tree, shortest));
            if (level > last_level || (level == last_level && nodes == 0)) {
                break;
            }
            nodes -= level == last_level;
        }
    }
}

void ts_budget_cut(ts_budget *budget, const ts_round_costs *costs, const ts_round_load *load, const ts_draft_plan *plan,
                   const ts_drafted_trees *trees, int *sizes) {
    remember_trees(budget, plan, trees->chances);
    int shortest = INT_MAX;
    for (int tree = 0; tree < plan->drafts; tree++) {
        shortest = ts_min(shortest, trees->contexts[tree]);
    }
    candidates all = {0};
    for (int i = 0; i < plan->drafts * plan->nodes; i++) {
        add_candidates(&all, trees->chances[i], relative_cost(trees, i / plan->nodes, shortest), 1);
    }
    /* A probe's time is spent whatever is sent, and does not recur. */
    round_model model = model_of(budget, costs, load, plan->is_probe ? 0 : plan->drafts);
    /* Guessed costs are low, so a step is at most twice the largest that has been measured. */
    double most_rows = fmax(8, 2 * fmax(model.rows, ts_cost_curve_largest(model.verifying)));
    most_rows = fmin(most_rows, fmax(model.rows, TS_MAX_BATCH_ROWS + round(costs->other_nodes)));
    choice best = best_choice(&model, &all, (int)(most_rows - model.rows));
    deal(&all, best.nodes, plan, trees, shortest, sizes);
    if (plan->is_probe && model.verifying->count > 0) {
        /* The time that a probe saves goes towards the next, so a run of easy text is followed from its first tree. */
        double plain_rate = model.tokens / cycle_seconds(&model, 0);
        budget->probe_credit += cycle_seconds(&model, best.nodes) * (best.rate / plain_rate - 1);
    }
}
