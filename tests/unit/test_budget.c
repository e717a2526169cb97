/* `--budget auto` against simulated machines and drafters. Time is a formula here, so nothing depends on a clock. */
#include "drafter_svc/budget/budget.h"
#include "drafter_svc/budget/depth.h"
#include "kernels/math/noise.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum {
    MOST_SEQUENCES = 128,
    ROUNDS = 1500,
};

/* In seconds. */
typedef struct machine {
    double (*step)(int rows);
    double draft, draft_each, overhead;
} machine;

/* Each row reads more experts, until all are read. */
static double experts_step(int rows) {
    return 3.5e-3 + 18e-3 * (1 - pow(1 - 8.0 / 384, rows)) + 40e-6 * rows;
}

static double launch_bound_step(int rows) {
    return 500e-6 + 1e-6 * rows;
}

static double compute_bound_step(int rows) {
    return 800e-6 + 500e-6 * rows;
}

static const machine MACHINES[] = {{experts_step, 1e-3, 90e-6, 200e-6},
                                   {launch_bound_step, 300e-6, 8e-6, 150e-6},
                                   {compute_bound_step, 200e-6, 600e-6, 100e-6}};
static const int LOADS[] = {1, 8, 32, MOST_SEQUENCES};

/* What a drafter claims for its nodes, best first. */
static double claim(int node) {
    return 0.85 / pow(1 + 0.35 * node, 1.3);
}

typedef struct simulation {
    const machine *machine;
    int context; /* of every sequence */
    ts_budget budget;
    ts_round_costs costs;
    ts_calibration calibration;
    uint64_t draws;
    double tokens, seconds;
    double slowness;   /* of a cold machine, beyond 1 */
    double hesitation; /* the share of its usual claims that the drafter does not make */
} simulation;

static double uniform(simulation *self) {
    return (double)(ts_mix64(self->draws++) >> 11) * 0x1p-53;
}

/* A few percent of noise, and now and then a stall. */
static double noisy(simulation *self, double seconds) {
    return seconds * (1 + self->slowness) * (0.97 + 0.06 * uniform(self)) * (uniform(self) < 0.002 ? 4 : 1);
}

static double draft_seconds(const machine *of, int sequences) {
    return sequences > 0 ? of->draft + of->draft_each * sequences : 0;
}

/* A node is right with `honesty` times its claim. */
static void run_round(simulation *self, int sequences, double honesty) {
    static float chances[MOST_SEQUENCES * TS_MAX_AUTO_NODES];
    int sizes[MOST_SEQUENCES];
    int contexts[MOST_SEQUENCES];
    for (int i = 0; i < sequences; i++) {
        contexts[i] = self->context;
    }
    ts_round_load load = {.sequences = sequences,
                          .tokens = sequences * self->context,
                          .automatic = sequences,
                          .verifiers = 1,
                          .batches = 1};
    ts_draft_plan plan = ts_budget_plan(&self->budget, &self->costs, &load);
    double sure = 1 - self->hesitation;
    int rows = sequences;
    self->tokens += sequences;
    if (plan.drafts > 0) {
        double seconds = noisy(self, draft_seconds(self->machine, plan.drafts));
        self->seconds += seconds;
        ts_budget_add_draft(&self->budget, &plan, plan.drafts, seconds, true);
        if (plan.is_probe) {
            ts_calibration_fade(&self->calibration);
        }
        for (int i = 0; i < plan.drafts * plan.nodes; i++) {
            float chance = (float)ts_calibration_chance(&self->calibration, log(sure * claim(i % plan.nodes)));
            chances[i] = i % plan.nodes > 0 ? fminf(chance, chances[i - 1]) : chance;
        }
        ts_budget_cut(&self->budget, &self->costs, &load, &plan, &(ts_drafted_trees){chances, contexts}, sizes);
    }
    for (int tree = 0; tree < plan.drafts; tree++) {
        assert_in_range(sizes[tree], 0, plan.nodes);
        rows += sizes[tree];
        for (int node = 0; node <= sizes[tree] && node < plan.nodes; node++) {
            self->tokens += node < sizes[tree] ? honesty * sure * claim(node) : 0;
            ts_calibration_add(&self->calibration, log(sure * claim(node)),
                               uniform(self) < honesty * sure * claim(node));
        }
    }
    double step = noisy(self, self->machine->step(rows));
    self->seconds += step + self->machine->overhead;
    ts_round_costs_add(&self->costs, &(ts_round_report){.nodes = rows,
                                                        .context = self->context,
                                                        .step_rows = rows,
                                                        .device_seconds = step,
                                                        .round_trip_seconds = step + self->machine->overhead});
}

static double rate_over(simulation *self, int rounds, int sequences, double honesty) {
    self->tokens = self->seconds = 0;
    for (int round = 0; round < rounds; round++) {
        run_round(self, sequences, honesty);
    }
    return self->tokens / self->seconds;
}

static double best_fixed_rate(const machine *of, int sequences, double honesty) {
    double best = 0;
    double tokens = 1;
    for (int nodes = 0; nodes <= TS_MAX_AUTO_NODES; nodes++) {
        double seconds =
            draft_seconds(of, nodes > 0 ? sequences : 0) + of->step(sequences * (1 + nodes)) + of->overhead;
        best = fmax(best, sequences * tokens / seconds);
        tokens += honesty * claim(nodes);
    }
    return best;
}

static void assert_near_best(simulation *self, int rounds, int sequences, double honesty, double least) {
    double share = rate_over(self, rounds, sequences, honesty) / best_fixed_rate(self->machine, sequences, honesty);
    if (!(share >= least)) {
        fail_msg("machine %d, %d sequences, honesty %g: %.3f of the best fixed budget", (int)(self->machine - MACHINES),
                 sequences, honesty, share);
    }
}

static void check_everywhere(double honesty, double least) {
    for (size_t i = 0; i < sizeof MACHINES / sizeof *MACHINES; i++) {
        for (size_t load = 0; load < sizeof LOADS / sizeof *LOADS; load++) {
            assert_near_best(&(simulation){.machine = &MACHINES[i]}, ROUNDS, LOADS[load], honesty, least);
        }
    }
}

static void a_confident_and_useless_drafter_costs_little(void **state) {
    (void)state;
    check_everywhere(0, 0.96);
}

static void an_honest_drafter_gets_near_the_best_fixed_budget(void **state) {
    (void)state;
    check_everywhere(1, 0.93);
}

static void an_overconfident_drafter_is_seen_through(void **state) {
    (void)state;
    check_everywhere(0.4, 0.92);
}

static void a_slow_first_round_with_a_poor_tree_does_not_end_drafting(void **state) {
    (void)state;
    for (size_t i = 0; i < sizeof MACHINES / sizeof *MACHINES; i++) {
        simulation self = {.machine = &MACHINES[i], .slowness = 4, .hesitation = 0.9};
        rate_over(&self, 1, 1, 1);
        self.slowness = self.hesitation = 0;
        assert_near_best(&self, 30, 1, 1, 0.85);
    }
}

static void a_fresh_service_soon_notices_that_the_text_has_become_easy(void **state) {
    (void)state;
    simulation self = {.machine = &MACHINES[0], .hesitation = 0.95};
    rate_over(&self, 30, 1, 1);
    assert_false(self.costs.speculating || ts_budget_is_dormant(&self.budget, &self.costs));
    self.hesitation = 0;
    assert_near_best(&self, 30, 1, 1, 0.85);
}

static void speculation_comes_back_when_the_drafter_does(void **state) {
    (void)state;
    simulation self = {.machine = &MACHINES[0]};
    rate_over(&self, ROUNDS, 1, 0);
    assert_false(self.costs.speculating);
    rate_over(&self, 500, 1, 1);
    assert_near_best(&self, ROUNDS, 1, 1, 0.93);
}

static void it_follows_a_swinging_load(void **state) {
    (void)state;
    for (size_t i = 0; i < sizeof MACHINES / sizeof *MACHINES; i++) {
        simulation self = {.machine = &MACHINES[i]};
        for (int swing = 0; swing < 10; swing++) {
            assert_near_best(&self, 150, 1, 1, 0.85);
            assert_near_best(&self, 40, 64, 1, 0.85);
        }
    }
}

static double short_context_step(int rows) {
    return 4.5e-3 + 15e-6 * rows;
}

static double long_context_step(int rows) {
    return 6e-3 + 600e-6 * rows;
}

static void what_short_contexts_cost_is_not_taken_for_long_ones(void **state) {
    (void)state;
    const machine at_2k = {short_context_step, 500e-6, 8e-6, 150e-6};
    const machine at_32k = {long_context_step, 500e-6, 8e-6, 150e-6};
    simulation self = {0};
    for (int turn = 0; turn < 12; turn++) {
        self.machine = turn % 2 == 0 ? &at_2k : &at_32k;
        self.context = turn % 2 == 0 ? 2048 : 32768;
        assert_near_best(&self, turn < 2 ? 200 : 12, 1, 1, turn < 2 ? 0.8 : 0.92);
    }
}

static bool overlap_pays(const machine *of, int sequences) {
    simulation self = {.machine = of};
    rate_over(&self, 100, sequences / 2, 1);
    rate_over(&self, 100, sequences, 1);
    ts_round_load load = {.sequences = sequences, .automatic = sequences, .verifiers = 1, .batches = 1};
    return ts_budget_overlap_pays(&self.budget, &self.costs, &load);
}

static double cheap_rows_step(int rows) {
    return 20e-3 + 20e-6 * rows;
}

static void a_batch_is_halved_only_where_drafting_costs_more_than_a_second_step(void **state) {
    (void)state;
    assert_false(overlap_pays(&MACHINES[0], 16));
    assert_true(overlap_pays(&(machine){cheap_rows_step, 100e-6, 250e-6, 100e-6}, 128));
}

/* Cuts two trees of four nodes, on a machine where a step takes 1 + 0.1 a row, but at least `least_a_row` a row. */
static void cut_two(double least_a_row, const float chances[8], const int contexts[2], int sizes[2]) {
    ts_round_costs costs = {0};
    for (int band = 0; band < TS_CONTEXT_BANDS; band++) {
        for (int rows = 1; rows <= 16; rows++) {
            ts_cost_curve_add(&costs.verifying[band], rows, fmax(1 + 0.1 * rows, least_a_row * rows));
        }
    }
    ts_round_load load = {
        .sequences = 2, .tokens = contexts[0] + contexts[1], .automatic = 2, .verifiers = 1, .batches = 1};
    ts_budget_cut(&(ts_budget){0}, &costs, &load, &(ts_draft_plan){.drafts = 2, .nodes = 4},
                  &(ts_drafted_trees){chances, contexts}, sizes);
}

static void nodes_go_to_the_trees_that_are_likely(void **state) {
    (void)state;
    int sizes[2];
    cut_two(0, (float[]){0.9F, 0.8F, 0.7F, 0.6F, 0.05F, 0.04F, 0, 0}, (int[]){100, 100}, sizes);
    assert_int_equal(sizes[0], 4);
    assert_int_equal(sizes[1], 0);
}

static void a_node_after_a_long_context_must_be_likelier(void **state) {
    (void)state;
    int sizes[2];
    /* A step has room for about four nodes. */
    cut_two(0.27, (float[]){0.9F, 0.5F, 0.5F, 0.5F, 0.9F, 0.5F, 0.5F, 0.5F}, (int[]){16384, 100}, sizes);
    assert_int_equal(sizes[0], 1);
    assert_int_equal(sizes[1], 3);
}

static void a_sleeper_is_woken_only_if_its_remaining_tokens_repay_those_it_missed(void **state) {
    (void)state;
    simulation self = {.machine = &MACHINES[0]};
    rate_over(&self, 200, 1, 1);
    assert_false(ts_budget_is_dormant(&self.budget, &self.costs));
    assert_true(ts_budget_wakes(&self.budget, &self.costs, 100, 500));
    assert_false(ts_budget_wakes(&self.budget, &self.costs, 100, 5));
    assert_false(ts_budget_wakes(&self.budget, &self.costs, 100000, 500));

    /* With a useless drafter, only for a probe, once enough plain rounds have paid for it. */
    rate_over(&self, 1000, 1, 0);
    assert_true(ts_budget_is_dormant(&self.budget, &self.costs));
    ts_round_load asleep = {.sequences = 1, .sleeping = 1, .verifiers = 1, .batches = 1};
    int wakings = 0;
    for (int round = 0; round < 5000; round++) {
        assert_int_equal(ts_budget_plan(&self.budget, &self.costs, &asleep).drafts, 0);
        wakings += ts_budget_wakes(&self.budget, &self.costs, 100, 500);
    }
    assert_in_range(wakings, 1, 30);
}

static void a_cost_that_is_no_number_is_ignored(void **state) {
    (void)state;
    ts_cost_curve curve = {0};
    ts_cost_curve_add(&curve, 8, 2);
    ts_cost_curve_add(&curve, 8, NAN);
    ts_cost_curve_add(&curve, 16, INFINITY);
    ts_cost_curve_add(&curve, 4, -1);
    assert_true(ts_cost_curve_at(&curve, 8) == 2 && ts_cost_curve_largest(&curve) == 8);
}

/* The passes that a chain gets if each depth keeps `kept` of the chance, after the budget has learnt that machine. */
static int passes_for(double (*step)(int rows), double kept, double pass_seconds) {
    ts_budget budget = {0};
    ts_round_costs costs = {0};
    for (int rows = 1; rows <= 64; rows *= 2) {
        ts_round_costs_add(&costs,
                           &(ts_round_report){rows, .step_rows = rows, .device_seconds = step(rows), .waited = true});
    }
    ts_round_load load = {.sequences = 1, .automatic = 1, .verifiers = 1, .batches = 1};
    ts_draft_prices prices = ts_budget_prices(&budget, &costs, &load, &(ts_draft_plan){.drafts = 1, .nodes = 16});
    int passes = 1;
    while (passes < 99 &&
           ts_depth_pays(&prices, &(ts_calibration){0}, &(double){passes * log(kept)}, 1, pass_seconds)) {
        passes++;
    }
    return passes;
}

static void a_stepwise_drafter_goes_deeper_the_surer_and_cheaper_it_is(void **state) {
    (void)state;
    assert_int_equal(passes_for(launch_bound_step, 0.9, 400e-6), 1);
    assert_in_range(passes_for(launch_bound_step, 0.5, 20e-6), 2, 3);
    assert_in_range(passes_for(launch_bound_step, 0.9, 20e-6), 8, 16);
    /* Where rows are dear, even a pass that takes no time ends once its nodes would not be sent. */
    assert_in_range(passes_for(experts_step, 0.5, 0), 2, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_confident_and_useless_drafter_costs_little),
        cmocka_unit_test(an_honest_drafter_gets_near_the_best_fixed_budget),
        cmocka_unit_test(an_overconfident_drafter_is_seen_through),
        cmocka_unit_test(a_slow_first_round_with_a_poor_tree_does_not_end_drafting),
        cmocka_unit_test(a_fresh_service_soon_notices_that_the_text_has_become_easy),
        cmocka_unit_test(speculation_comes_back_when_the_drafter_does),
        cmocka_unit_test(it_follows_a_swinging_load),
        cmocka_unit_test(a_batch_is_halved_only_where_drafting_costs_more_than_a_second_step),
        cmocka_unit_test(what_short_contexts_cost_is_not_taken_for_long_ones),
        cmocka_unit_test(a_node_after_a_long_context_must_be_likelier),
        cmocka_unit_test(nodes_go_to_the_trees_that_are_likely),
        cmocka_unit_test(a_sleeper_is_woken_only_if_its_remaining_tokens_repay_those_it_missed),
        cmocka_unit_test(a_stepwise_drafter_goes_deeper_the_surer_and_cheaper_it_is),
        cmocka_unit_test(a_cost_that_is_no_number_is_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
