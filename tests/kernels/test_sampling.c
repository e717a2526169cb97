/* The sampling parameters' operations, against a reference that sorts each row and adds in doubles. */
#include "kernels/base/arithmetic.h"
#include "kernels/math/logits_processors.h"
#include "tests/support/batches.h"
#include "tests/support/values.h"

#include <stdlib.h>

enum {
    KIMI_VOCABULARY = 163840,
    MOST_BIASES = 1024,
    MASKS = 3,
    FEW_TOKENS = 12, /* that histories are mostly made of, so that they repeat */
};

static const tolerance LOGPROB_TOLERANCE = {2e-5F, 1e-6F};
static const double MASS_SLACK = 1e-5; /* where float32 may put the edge of min_p or top_p */
static const double SCORE_SLACK = 1e-4;

/* first_bias is filled in, and the biases are random. */
typedef struct request {
    ts_logits_processors processors;
    float temperature;
    int prefix, rows;
    int chain_outputs; /* 0 makes a tree */
} request;

static const request REQUESTS[] = {
    {{.top_k = 5}, 1, 3, 2},
    {{0}, 0.8F, 10, 2},
    {{.top_p = 0.9F}, 0.7F, 0, 3, 2},
    {{.min_p = 0.05F}, 1.5F, 64, 1},
    {{.top_k = 300, .top_p = 0.6F, .min_p = 1e-3F}, 2, 1, 3},
    {{0}, 0, 70, 1},
    {{.repetition_penalty = 1.7F, .prompt_length = 2200}, 0, 2300, 3},
    {{.presence_penalty = 1.5F, .frequency_penalty = 0.25F, .prompt_length = 50}, 1, 62, 40},
    {{.top_k = 100000, .bias_count = MOST_BIASES}, 1, 5, 1},
    {{40, 0.95F, 0.01F, 0.6F, -1, -0.5F, .prompt_length = 66, .bias_count = 3}, 0.9F, 60, 9, 4},
    {{.top_k = 1}, 50, 0, 2},
    {{.top_p = 1e-9F}, 1e-30F, 0, 1},
    {{.top_p = 0.999F, .min_p = 1}, 1, 0, 2},
};

typedef enum row_kind {
    SPREAD,
    MANY_TIES,
    ALL_EQUAL,
    MOSTLY_BANNED,
    SIGNED_ZEROS,
    ROW_KINDS
} row_kind;

/* No slice is all -inf, which ts_op_choose takes for a failed row. */
static float logit_of(row_kind kind, int token, int vocabulary) {
    switch (kind) {
    case MANY_TIES:
        return roundf(3 * random_float());
    case ALL_EQUAL:
        return -2.5F;
    case MOSTLY_BANNED:
        return token % ts_max(vocabulary / 40, 1) == 0 ? random_float() : -INFINITY;
    case SIGNED_ZEROS:
        return copysignf(0, random_float());
    default:
        return 4 * random_float() * random_float();
    }
}

typedef struct scene {
    int vocabulary, count;
    test_batch laid;
    span_plan *plans;
    int32_t **sequences; /* by span: its committed tokens, and then its rows' */
    ts_logits_processors *processors;
    ts_logit_bias *biases;
    float *logits; /* [laid.outputs, vocabulary] */
    ts_process_logits_params apply;
    int32_t *mask_of_row; /* [laid.outputs], or NULL if no row is masked */
    uint32_t *masks;
} scene;

static int32_t *random_tokens(int count, int vocabulary) {
    int32_t *tokens = HOST_ARRAY(int32_t, count);
    for (int i = 0; i < count; i++) {
        tokens[i] =
            i % 3 == 0 ? random_below(vocabulary) : random_below(FEW_TOKENS) * (vocabulary - 1) / (FEW_TOKENS - 1);
    }
    return tokens;
}

/* Only committed slots hold a token. */
static int32_t *upload_history(const scene *self) {
    int32_t *history = host_poisoned(self->laid.slots * sizeof *history);
    for (int span = 0; span < self->count; span++) {
        for (int index = 0; index < self->plans[span].prefix; index++) {
            history[slot_of(&self->laid, span, index)] = self->sequences[span][index];
        }
    }
    return upload(history, self->laid.slots * sizeof *history);
}

static scene make_scene(const request *requests, int count, int vocabulary, int first_kind) {
    scene self = {vocabulary,
                  count,
                  .plans = HOST_ARRAY(span_plan, count),
                  .sequences = HOST_ARRAY(int32_t *, count),
                  .processors = HOST_ARRAY(ts_logits_processors, count),
                  .biases = HOST_ARRAY(ts_logit_bias, count * MOST_BIASES)};
    for (int i = 0; i < count; i++) {
        const request *one = &requests[i];
        self.sequences[i] = random_tokens(one->prefix + one->rows, vocabulary);
        self.plans[i] = (span_plan){one->prefix,
                                    one->rows,
                                    one->chain_outputs ? NULL : random_parents(one->rows),
                                    self.sequences[i] + one->prefix,
                                    one->chain_outputs,
                                    one->temperature,
                                    1000 + i};
        ts_logits_processors *processors = &self.processors[i];
        *processors = one->processors;
        processors->first_bias = i * MOST_BIASES;
        processors->bias_count = ts_min(processors->bias_count, vocabulary);
        for (int entry = 0; entry < processors->bias_count; entry++) {
            self.biases[processors->first_bias + entry] =
                (ts_logit_bias){vocabulary - 1 - entry * (vocabulary / processors->bias_count), 8 * random_float()};
        }
        self.apply.any_top_k |= processors->top_k > 0;
        self.apply.any_top_p |= processors->top_p > 0;
    }
    self.laid = make_batch(self.plans, count, true);
    ts_op_layout(test_device(), &self.laid.batch);
    int outputs = self.laid.outputs;
    self.logits = HOST_ARRAY(float, (size_t)outputs *vocabulary);
    for (int i = 0; i < outputs * vocabulary; i++) {
        self.logits[i] = logit_of((first_kind + i / vocabulary) % ROW_KINDS, i % vocabulary, vocabulary);
    }
    self.apply.rows = (ts_logit_rows){self.laid.batch, upload(self.processors, count * sizeof *self.processors),
                                      upload(self.laid.output_rows, outputs * sizeof(int32_t)), outputs, vocabulary};
    self.apply.biases = upload(self.biases, sizeof *self.biases * count * MOST_BIASES);
    self.apply.history = upload_history(&self);
    return self;
}

/* Rows take turns at no mask, and at masks that allow half of the tokens, a few, and only the first. That one has a
 * finite logit in every kind of row. The bits beyond the vocabulary are random too. */
static void add_masks(scene *self) {
    int words = ts_token_mask_words(self->vocabulary);
    self->masks = HOST_ARRAY(uint32_t, MASKS * words);
    for (int token = 0; token < words * 32; token++) {
        self->masks[token / 32] |= (uint32_t)(token == 0 || random_below(2) == 0) << token % 32;
        self->masks[words + token / 32] |= (uint32_t)(token == 0 || random_below(100) == 0) << token % 32;
    }
    self->masks[(size_t)2 * words] = 1;
    self->mask_of_row = HOST_ARRAY(int32_t, self->laid.outputs);
    for (int output = 0; output < self->laid.outputs; output++) {
        self->mask_of_row[output] = output % (MASKS + 1) - 1;
    }
}

static bool is_allowed(const scene *self, int output, int token) {
    if (self->mask_of_row == NULL || self->mask_of_row[output] < 0) {
        return true;
    }
    return self->masks[self->mask_of_row[output] * ts_ceil_div(self->vocabulary, 32) + token / 32] & 1U << token % 32;
}

/* ---- Running, as one owner of all the rows among several ranks ---- */

typedef struct outcome {
    const float *adjusted;
    const ts_cutoff *cutoffs;
    const ts_choice *choices, *alternatives;
    const ts_choice *unprocessed;
} outcome;

/* Each rank partials on its slice, and the slices are joined. */
static void argmax_and_join(const scene *self, int ranks, ts_draw_params *draw, ts_choice *unprocessed) {
    int outputs = self->laid.outputs;
    size_t bytes = sizeof(float) * outputs * self->vocabulary;
    ts_join_slices_params join = {device_poisoned(bytes), .rows = outputs, .ranks = ranks,
                                  .rank_step = (size_t)outputs * ts_ceil_div(self->vocabulary, ranks)};
    float *slices = host_poisoned(ranks * join.rank_step * sizeof(float));
    ts_partial_argmax *partials = device_poisoned(sizeof *partials * ranks * outputs);
    ts_choose_params choose = {unprocessed, NULL, draw->rows.output_rows, self->laid.batch, outputs};
    for (int rank = 0; rank < ranks; rank++) {
        join.starts[rank + 1] = self->vocabulary * (rank + 1) / ranks;
        choose.first_token = join.starts[rank];
        choose.vocabulary = join.starts[rank + 1] - join.starts[rank];
        float *slice = slices + rank * join.rank_step;
        for (size_t row = 0; row < (size_t)outputs; row++) {
            memcpy(slice + row * choose.vocabulary, self->logits + row * self->vocabulary + choose.first_token,
                   choose.vocabulary * sizeof(float));
        }
        choose.logits = upload(slice, sizeof(float) * outputs * choose.vocabulary);
        choose.partials = partials + rank * outputs;
        ts_op_choose(test_device(), &choose);
    }
    ts_op_combine_argmax(test_device(), &choose, partials, ranks);
    join.slices = upload(slices, ranks * join.rank_step * sizeof(float));
    ts_op_join_slices(test_device(), &join);
    EXPECT(memcmp(download(join.out, bytes), self->logits, bytes) == 0, "the joined rows differ");
    draw->logits = join.out;
    draw->partials = partials;
    draw->ranks = ranks;
    draw->partial_step = outputs;
}

static outcome run_scene(const scene *self, int ranks) {
    size_t outputs = self->laid.outputs;
    size_t bytes = sizeof(float) * outputs * self->vocabulary;
    size_t choice_bytes = outputs * sizeof(ts_choice);
    ts_process_logits_params apply = self->apply;
    ts_draw_params draw = {device_poisoned(choice_bytes), .rows = apply.rows,
                           .alternatives = device_poisoned(choice_bytes * TS_MAX_TOP_LOGPROBS),
                           .top_count = ts_min(TS_MAX_TOP_LOGPROBS, self->vocabulary)};
    ts_choice *unprocessed = device_poisoned(choice_bytes);
    argmax_and_join(self, ranks, &draw, unprocessed);
    apply.logits = draw.logits;
    draw.adjusted = apply.adjusted = device_poisoned(bytes);
    draw.cutoffs = apply.cutoffs = device_poisoned(outputs * sizeof(ts_cutoff));
    size_t top_bytes = outputs * draw.top_count * sizeof(float);
    ts_top_k_params top = {device_poisoned(top_bytes),
                           device_poisoned(top_bytes),
                           draw.logits,
                           (int)outputs,
                           self->vocabulary,
                           draw.top_count};
    draw.top_tokens = top.tokens;
    if (self->mask_of_row != NULL) {
        ts_mask_logits_params mask = {
            apply.adjusted, apply.logits, apply.rows, upload(self->mask_of_row, outputs * sizeof(int32_t)),
            upload(self->masks, sizeof(uint32_t) * MASKS * ts_ceil_div(self->vocabulary, 32))};
        ts_op_mask_logits(test_device(), &mask);
        apply.logits = apply.adjusted;
    }
    ts_op_process_logits(test_device(), &apply);
    ts_op_top_k(test_device(), &top);
    ts_op_draw(test_device(), &draw);
    return (outcome){download(apply.adjusted, bytes), download(apply.cutoffs, outputs * sizeof(ts_cutoff)),
                     download(draw.choices, choice_bytes),
                     download(draw.alternatives, choice_bytes * TS_MAX_TOP_LOGPROBS),
                     download(unprocessed, choice_bytes)};
}

/* ---- The reference ---- */

typedef struct place {
    int span, node, position, output;
} place;

static place place_of(const scene *self, int output) {
    int span = 0;
    while (output >= self->laid.spans[span].first_output + self->laid.spans[span].outputs) {
        span++;
    }
    const span_plan *plan = &self->plans[span];
    int node = self->laid.output_rows[output] - self->laid.spans[span].first_row;
    return (place){span, node, plan->prefix + (plan->parents ? depth_of(plan->parents, node) : node), output};
}

static void expect_adjusted(const scene *self, place at, const float *actual) {
    const ts_logits_processors *processors = &self->processors[at.span];
    const span_plan *plan = &self->plans[at.span];
    int *anywhere = HOST_ARRAY(int, self->vocabulary);
    int *in_output = HOST_ARRAY(int, self->vocabulary);
    for (int position = at.position, node = at.node; position >= 0; position--) {
        int32_t token = position < plan->prefix ? self->sequences[at.span][position] : plan->tokens[node];
        anywhere[token]++;
        in_output[token] += position >= processors->prompt_length;
        node = plan->parents != NULL && node > 0 ? plan->parents[node] : node - 1;
    }
    float *expected = HOST_ARRAY(float, self->vocabulary);
    memcpy(expected, self->logits + (size_t)at.output * self->vocabulary, self->vocabulary * sizeof *expected);
    for (int entry = processors->first_bias; entry < processors->first_bias + processors->bias_count; entry++) {
        expected[self->biases[entry].token] += self->biases[entry].bias;
    }
    for (int token = 0; token < self->vocabulary; token++) {
        double logit = expected[token];
        if (anywhere[token] > 0 && processors->repetition_penalty > 0) {
            logit = logit < 0 ? logit * processors->repetition_penalty : logit / processors->repetition_penalty;
        }
        logit -= in_output[token] * (double)processors->frequency_penalty +
                 (in_output[token] ? processors->presence_penalty : 0);
        expected[token] = is_allowed(self, at.output, token) ? (float)logit : -INFINITY;
    }
    expect_close("adjusted logits", actual, expected, self->vocabulary, (tolerance){1e-5F, 1e-6F});
}

static int32_t *sorted_tokens(const float *logits, int vocabulary) {
    int32_t *order = HOST_ARRAY(int32_t, vocabulary);
    for (int token = 0; token < vocabulary; token++) {
        order[token] = token;
    }
    qsort_r(order, vocabulary, sizeof *order, best_first, (void *)logits);
    return order;
}

/* How many of the sorted tokens the processors keep, with min_p and top_p made more generous by `slack`. */
static int kept_count(const scene *self, place at, const float *logits, const int32_t *order, double slack) {
    const ts_logits_processors *processors = &self->processors[at.span];
    int kept = processors->top_k > 0 ? ts_min(processors->top_k, self->vocabulary) : self->vocabulary;
    if (processors->min_p == 0 && processors->top_p == 0) {
        return kept;
    }
    double *ratios = HOST_ARRAY(double, kept);
    double total = 0;
    for (int i = 0; i < kept; i++) {
        ratios[i] = exp(((double)logits[order[i]] - logits[order[0]]) / self->plans[at.span].temperature);
        if (ratios[i] < fmin(processors->min_p * (1 - slack), 1)) {
            kept = i;
        } else {
            total += ratios[i];
        }
    }
    double sum = 0;
    for (int i = 0; processors->top_p > 0 && i < kept; i++) {
        sum += ratios[i];
        kept = sum >= (processors->top_p + slack) * total ? i + 1 : kept;
    }
    return kept;
}

static void expect_cutoff_and_draw(const scene *self, place at, const outcome *got) {
    const float *logits = got->adjusted + (size_t)at.output * self->vocabulary;
    const int32_t *order = sorted_tokens(logits, self->vocabulary);
    ts_cutoff cutoff = got->cutoffs[at.output];
    int id_bits = ts_id_bits(self->vocabulary);
    int kept = 0;
    for (int i = 0; i < self->vocabulary; i++) {
        bool is_kept = ts_order_key(logits[order[i]], order[i], id_bits) >= cutoff.floor;
        EXPECT(!is_kept || kept++ == i, "rank %d is kept, but not all before it", i);
    }
    int fewest = kept_count(self, at, logits, order, -MASS_SLACK);
    int most = kept_count(self, at, logits, order, MASS_SLACK);
    EXPECT(kept >= fewest && kept <= most, "%d tokens are kept, not %d to %d", kept, fewest, most);
    EXPECT_TRUE(cutoff.highest == logits[order[0]]);

    const span_plan *plan = &self->plans[at.span];
    int32_t token = got->choices[at.output].token;
    if (plan->temperature == 0) {
        EXPECT_EQUAL(token, order[0]);
        return;
    }
    double best = -INFINITY;
    double chosen = NAN;
    for (int i = 0; i < kept; i++) {
        double score = ((double)logits[order[i]] - cutoff.highest) / plan->temperature +
                       ts_gumbel_noise(ts_noise_key(plan->seed, at.position + 1), order[i]);
        best = fmax(best, score);
        chosen = order[i] == token ? score : chosen;
    }
    EXPECT(chosen >= best - SCORE_SLACK, "token %d scores %g, and the best kept one %g", token, chosen, best);
}

static void expect_logprobs(const scene *self, int output, const outcome *got) {
    const float *logits = self->logits + (size_t)output * self->vocabulary;
    double total = 0;
    for (int token = 0; token < self->vocabulary; token++) {
        total += exp((double)logits[token]);
    }
    ts_choice choice = got->choices[output];
    EXPECT_TRUE(choice.token >= 0 && choice.token < self->vocabulary);
    expect_close("logprob", &choice.logprob, &(float){(float)(logits[choice.token] - log(total))}, 1,
                 LOGPROB_TOLERANCE);
    const int32_t *order = sorted_tokens(logits, self->vocabulary);
    for (int i = 0; i < ts_min(TS_MAX_TOP_LOGPROBS, self->vocabulary); i++) {
        ts_choice other = got->alternatives[output * TS_MAX_TOP_LOGPROBS + i];
        EXPECT_EQUAL(other.token, order[i]);
        expect_close("top logprob", &other.logprob, &(float){(float)(logits[order[i]] - log(total))}, 1,
                     LOGPROB_TOLERANCE);
        EXPECT_TRUE(other.token != choice.token || other.logprob == choice.logprob);
    }
}

static void expect_row(const scene *self, int output, const outcome *got) {
    place at = place_of(self, output);
    const float *adjusted = got->adjusted + (size_t)output * self->vocabulary;
    expect_logprobs(self, output, got);
    if (ts_changes_choice(&self->processors[at.span])) {
        expect_adjusted(self, at, adjusted);
        expect_cutoff_and_draw(self, at, got);
    } else {
        expect_untouched("adjusted logits", adjusted, self->vocabulary);
        EXPECT_EQUAL(got->choices[output].token, got->unprocessed[output].token);
        expect_same_bits("logprob", &got->choices[output].logprob, &got->unprocessed[output].logprob, 1);
    }
}

static void check_requests(const request *requests, int count, int vocabulary, int ranks, int first_kind) {
    name_case("%d tokens on %d ranks", vocabulary, ranks);
    scene self = make_scene(requests, count, vocabulary, first_kind);
    outcome got = run_scene(&self, ranks);
    for (int output = 0; output < self.laid.outputs; output++) {
        name_case("%d tokens on %d ranks, request %d, output %d of kind %d", vocabulary, ranks,
                  place_of(&self, output).span, output, (first_kind + output) % ROW_KINDS);
        expect_row(&self, output, &got);
    }
    end_case();
}

/* ---- Tests ---- */

static void every_processor_matches_the_reference_on_every_kind_of_row(void **state) {
    (void)state;
    /* Keys gain a digit after 256 tokens, and a GPU's tiles hold 4,096. */
    static const struct { int vocabulary, ranks; } sizes[] = {{1, 1}, {16, 16}, {256, 3}, {257, 1}, {4097, 7}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        for (int kind = 0; kind < ROW_KINDS; kind++) {
            check_requests(REQUESTS, COUNT_OF(REQUESTS), sizes[i].vocabulary, sizes[i].ranks, kind);
        }
    }
}

static void long_rows_match_too(void **state) {
    (void)state;
    static const request requests[] = {
        {{.top_p = 0.9F}, 1, 0, ROW_KINDS},
        {{100000, 0.8F, 1e-4F, 1.2F, 0.5F, 0.1F, .prompt_length = 900, .bias_count = MOST_BIASES},
         1.2F,
         3000,
         ROW_KINDS},
        {{0}, 1, 7, 1},
    };
    check_requests(requests, COUNT_OF(requests), KIMI_VOCABULARY, 7, 0);
    check_requests(&(request){{.top_k = 50, .top_p = 0.7F}, 1, 0, 2}, 1, (1 << 18) + 1, 1, 0); /* six digits */
}

/* A GPU launches fewer passes for these, and takes many rows in several turns. */
static void a_processor_also_works_alone_and_in_a_large_batch(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(REQUESTS); i++) {
        check_requests(&REQUESTS[i], 1, 5000, 2, 0);
    }
    check_requests(&(request){{.top_k = 9, .top_p = 0.8F, .frequency_penalty = 1}, 1, 9, TS_MAX_TREE_NODES}, 1, 300, 1,
                   0);
}

static void a_mask_comes_before_every_processor(void **state) {
    (void)state;
    static const request few[] = {{{.top_k = 50, .top_p = 0.9F}, 1, 0, MASKS + 1},
                                  {{.bias_count = 1}, 0, 3, MASKS + 1}};
    static const int vocabularies[] = {1, 33, 4097, KIMI_VOCABULARY};
    for (int i = 0; i < COUNT_OF(vocabularies); i++) {
        bool is_long = vocabularies[i] == KIMI_VOCABULARY;
        scene self =
            make_scene(is_long ? few : REQUESTS, is_long ? COUNT_OF(few) : COUNT_OF(REQUESTS), vocabularies[i], i);
        add_masks(&self);
        outcome got = run_scene(&self, ts_min(vocabularies[i], 3));
        for (int output = 0; output < self.laid.outputs; output++) {
            name_case("%d tokens, output %d", vocabularies[i], output);
            expect_row(&self, output, &got);
            EXPECT_TRUE(is_allowed(&self, output, got.choices[output].token) ||
                        !ts_changes_choice(&self.processors[place_of(&self, output).span]));
        }
        end_case();
    }
}

static void a_row_without_a_finite_maximum_fails_alone(void **state) {
    (void)state;
    enum {
        VOCABULARY = 9000,
        SPOILT = 4
    };
    request processed = {{50, 0.9F, 0.01F, 1.3F, .bias_count = 2}, 1, 5, SPOILT + 1};
    scene self = make_scene(&processed, 1, VOCABULARY, 0);
    self.logits[8999] = NAN;
    self.logits[VOCABULARY + 17] = INFINITY;
    for (int token = 0; token < VOCABULARY; token++) {
        self.logits[2 * VOCABULARY + token] = NAN;
        self.logits[3 * VOCABULARY + token] = -INFINITY;
    }
    outcome got = run_scene(&self, 3);
    for (int output = 0; output < SPOILT; output++) {
        EXPECT_EQUAL(got.choices[output].token, -1);
    }
    expect_row(&self, SPOILT, &got);
}

/* Each row is another position, and so another draw. */
static void frequencies_match_the_exact_distribution(void **state) {
    (void)state;
    enum {
        VOCABULARY = 8,
        DRAWS = 20000
    };
    static const float probabilities[VOCABULARY] = {0.02F, 0.3F, 0.08F, 0.2F, 0.04F, 0.25F, 0.1F, 0.01F};
    static const struct {
        ts_logits_processors processors;
        float temperature;
        double weights[VOCABULARY];
    } cases[] = {
        {{.top_k = 3}, 1, {0, 30, 0, 20, 0, 25, 0, 0}},
        {{.top_p = 0.8F}, 1, {0, 30, 0, 20, 0, 25, 10, 0}},
        {{.min_p = 0.1F}, 1, {0, 30, 8, 20, 4, 25, 10, 0}},
        {{.top_k = 4, .top_p = 0.8F}, 1, {0, 30, 0, 20, 0, 25, 0, 0}}, /* 0.75 is over 0.8 of the 0.85 that is left */
        {{.min_p = 0.1F}, 0.5F, {0, 900, 0, 400, 0, 625, 100, 0}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++, end_case()) {
        scene self =
            make_scene(&(request){cases[i].processors, cases[i].temperature, 0, DRAWS, DRAWS}, 1, VOCABULARY, 0);
        for (int index = 0; index < DRAWS * VOCABULARY; index++) {
            self.logits[index] = logf(probabilities[index % VOCABULARY]);
        }
        const ts_choice *choices = run_scene(&self, 2).choices;
        double total = 0;
        for (int token = 0; token < VOCABULARY; token++) {
            total += cases[i].weights[token];
        }
        for (int token = 0; token < VOCABULARY; token++) {
            int count = 0;
            for (int draw = 0; draw < DRAWS; draw++) {
                count += choices[draw].token == token;
            }
            double chance = cases[i].weights[token] / total;
            EXPECT(fabs(count - DRAWS * chance) <= 4 * sqrt(DRAWS * chance * (1 - chance)),
                   "case %d drew token %d %d times, not about %.0f", i, token, count, DRAWS * chance);
        }
    }
}

static void accepting_records_each_token_where_its_row_will_lie(void **state) {
    (void)state;
    const span_plan plans[] = {{62, 5, (int32_t[]){-1, 0, 0, 2, 3}, (int32_t[]){10, 11, 12, 13, 14}},
                               {63, 2, NULL, (int32_t[]){20, 21}}};
    const ts_choice choices[] = {{12}, {99}, {13}, {99}, {99}};
    test_batch laid = make_batch(plans, 2, true);
    size_t bytes = laid.slots * sizeof(int32_t);
    ts_accept_params params = {{device_poisoned(laid.batch.span_count * sizeof(int32_t)),
                                device_poisoned(laid.batch.row_count * sizeof(ts_accepted))},
                               upload(choices, sizeof choices),
                               laid.batch,
                               device_poisoned(bytes)};
    ts_op_accept(test_device(), &params);
    int32_t *expected = host_poisoned(bytes);
    expected[slot_of(&laid, 0, 62)] = 10;
    expected[slot_of(&laid, 0, 63)] = 12;
    expected[slot_of(&laid, 0, 64)] = 13;
    expected[slot_of(&laid, 1, 63)] = 20;
    expected[slot_of(&laid, 1, 64)] = 21;
    expect_same_ints("history", download(params.history, bytes), expected, laid.slots);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(every_processor_matches_the_reference_on_every_kind_of_row),
        HARNESS_TEST(long_rows_match_too),
        HARNESS_TEST(a_processor_also_works_alone_and_in_a_large_batch),
        HARNESS_TEST(a_mask_comes_before_every_processor),
        HARNESS_TEST(a_row_without_a_finite_maximum_fails_alone),
        HARNESS_TEST(frequencies_match_the_exact_distribution),
        HARNESS_TEST(accepting_records_each_token_where_its_row_will_lie),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
