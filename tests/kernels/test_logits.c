/* The operations that read logits: top-k, and the greedy or sampled choice of a token. */
#include "kernels/math/noise.h"
#include "kernels/ops.h"
#include "tests/support/batches.h"
#include "tests/support/values.h"

#include <stdlib.h>
#include <string.h>

static const tolerance LOGPROB_TOLERANCE = {2e-5F, 1e-6F};

typedef enum row_kind {
    SPREAD,
    MANY_TIES,
    ALL_EQUAL,
    SIGNED_ZEROS,
    RISING,
    FALLING,
    CLUSTERED,
    FAR_BELOW_ZERO,
    MOSTLY_BANNED,
    ROW_KINDS
} row_kind;

static float logit_of(row_kind kind, int token, int vocabulary) {
    switch (kind) {
    case MANY_TIES:
        return roundf(4 * random_float());
    case ALL_EQUAL:
        return 2.5F;
    case SIGNED_ZEROS:
        return copysignf(0, random_float());
    case RISING:
        return 20.0F * (float)token / (float)vocabulary;
    case FALLING:
        return -20.0F * (float)token / (float)vocabulary;
    case CLUSTERED:
        return random_float() + (token / 200 % 16 == 3 ? 9.0F : 0.0F);
    case FAR_BELOW_ZERO:
        return 3 * random_float() - 120;
    case MOSTLY_BANNED:
        return token < vocabulary - 3 ? -INFINITY : random_float();
    default:
        return 4 * random_float() * random_float();
    }
}

/* Row r is of kind r % ROW_KINDS. */
static float *varied_logits(int rows, int vocabulary) {
    float *logits = HOST_ARRAY(float, (size_t)rows *vocabulary);
    for (int i = 0; i < rows * vocabulary; i++) {
        logits[i] = logit_of(i / vocabulary % ROW_KINDS, i % vocabulary, vocabulary);
    }
    return logits;
}

/* The logits are small enough for doubles to need no shift. */
static double log_sum_exp(const float *logits, int vocabulary) {
    double sum = 0;
    for (int token = 0; token < vocabulary; token++) {
        sum += exp((double)logits[token]);
    }
    return log(sum);
}

/* ---- Top-k ---- */

static void expect_top_k(float *logits, int vocabulary, int k, const int32_t *tokens, const float *logprobs) {
    int32_t *order = HOST_ARRAY(int32_t, vocabulary);
    for (int token = 0; token < vocabulary; token++) {
        order[token] = token;
    }
    qsort_r(order, vocabulary, sizeof *order, best_first, logits);
    double total = log_sum_exp(logits, vocabulary);
    float *expected = HOST_ARRAY(float, k);
    for (int rank = 0; rank < k; rank++) {
        expected[rank] = (float)(logits[order[rank]] - total);
    }
    expect_same_ints("tokens", tokens, order, k);
    expect_close("log-probabilities", logprobs, expected, k, LOGPROB_TOLERANCE);
}

/* The results come back in host memory. */
static ts_top_k_params run_top_k(const float *logits, int rows, int vocabulary, int k) {
    size_t bytes = sizeof(float) * rows * k;
    ts_top_k_params params = {device_poisoned(bytes),
                              device_poisoned(bytes),
                              upload(logits, sizeof(float) * rows * vocabulary),
                              rows,
                              vocabulary,
                              k};
    ts_op_top_k(test_device(), &params);
    params.tokens = download(params.tokens, bytes);
    params.logprobs = download(params.logprobs, bytes);
    return params;
}

static void top_k_is_best_first_with_the_lower_id_on_a_tie(void **state) {
    (void)state;
    /* A GPU surveys a row first if it has from 128 to 2048 chunks of 128 tokens, and at least 2k of them. */
    static const struct {
        int vocabulary, k;
    } sizes[] = {{1, 1},       {5, 5},        {400, 1},      {401, 31},      {1023, 1023}, {2048, 512}, {5003, 33},
                 {4096, 15},   {16256, 64},   {16257, 1},    {16384, 64},    {16384, 65},  {20483, 33}, {163840, 7},
                 {163840, 64}, {163840, 129}, {163840, 640}, {163840, 1023}, {262144, 16}, {262145, 16}};
    for (int i = 0; i < COUNT_OF(sizes); i++, end_case()) {
        int vocabulary = sizes[i].vocabulary;
        int k = sizes[i].k;
        float *logits = varied_logits(ROW_KINDS, vocabulary);
        ts_top_k_params top = run_top_k(logits, ROW_KINDS, vocabulary, k);
        for (int row = 0; row < ROW_KINDS; row++) {
            name_case("top %d of %d, row kind %d", k, vocabulary, row);
            expect_top_k(logits + row * vocabulary, vocabulary, k, top.tokens + row * k, top.logprobs + row * k);
        }
        name_case("top %d of %d, the first row alone", k, vocabulary);
        expect_same_bits("log-probabilities", run_top_k(logits, 1, vocabulary, k).logprobs, top.logprobs, k);
    }
}

static void check_top_k_with_nan(int vocabulary) {
    enum {
        K = 40
    };
    name_case("vocabulary %d", vocabulary);
    float *logits = random_floats(4 * vocabulary, 3);
    logits[1234] = NAN;
    logits[2 * vocabulary - 1] = -NAN;
    memset(logits + 2 * vocabulary, 0xff, vocabulary * sizeof *logits);
    ts_top_k_params top = run_top_k(logits, 4, vocabulary, K);
    for (int i = 0; i < 3 * K; i++) {
        EXPECT(!isfinite(top.logprobs[i]), "row %d, rank %d is finite", i / K, i % K);
    }
    expect_top_k(logits + 3 * vocabulary, vocabulary, K, top.tokens + 3 * K, top.logprobs + 3 * K);
}

static void nan_spoils_only_its_own_row_of_top_k(void **state) {
    (void)state;
    check_top_k_with_nan(3000);
    check_top_k_with_nan(20481);
}

/* ---- Choice ---- */

static ts_choice *run_choose(const test_batch *laid_out, const float *logits, int vocabulary) {
    ts_choose_params params = {
        .choices = device_poisoned(laid_out->outputs * sizeof(ts_choice)),
        .logits = upload(logits, sizeof(float) * laid_out->outputs * vocabulary),
        .output_rows = upload(laid_out->output_rows, laid_out->outputs * sizeof(int32_t)),
        .batch = laid_out->batch,
        .outputs = laid_out->outputs,
        .vocabulary = vocabulary,
    };
    ts_op_layout(test_device(), &laid_out->batch);
    ts_op_choose(test_device(), &params);
    return download(params.choices, laid_out->outputs * sizeof(ts_choice));
}

/* `position` is the chosen token's. */
static void expect_choice(ts_choice choice, const float *logits, int vocabulary, const span_plan *plan, int position) {
    uint64_t key = ts_noise_key(plan->seed, position);
    double *scores = HOST_ARRAY(double, vocabulary);
    int best = 0;
    for (int token = 0; token < vocabulary; token++) {
        double logit = logits[token];
        scores[token] = plan->temperature > 0 ? logit / plan->temperature + ts_gumbel_noise(key, token) : logit;
        best = scores[token] > scores[best] ? token : best;
    }
    /* Devices' logarithms differ in their last bits, so a sampled near tie may go either way. */
    bool near_tie = plan->temperature > 0 && choice.token >= 0 && choice.token < vocabulary &&
                    scores[best] - scores[choice.token] < 1e-4;
    EXPECT(choice.token == best || near_tie, "chose %d, not %d, for position %d", choice.token, best, position);
    float logprob = (float)(logits[choice.token] - log_sum_exp(logits, vocabulary));
    expect_close("log-probability", &choice.logprob, &logprob, 1, LOGPROB_TOLERANCE);
}

static void choices_are_the_argmax_under_each_sequences_own_noise(void **state) {
    (void)state;
    static const int vocabularies[] = {1, 7, 1000, 8192, 8193, 20480, 163840}; /* one GPU block takes up to 8192 */
    for (int v = 0; v < COUNT_OF(vocabularies); v++, end_case()) {
        int vocabulary = vocabularies[v];
        const span_plan plans[] = {
            {.prefix = 3, .rows = 20, .outputs = ROW_KINDS, .seed = 9},
            {.prefix = 60, .rows = ROW_KINDS, .parents = random_parents(ROW_KINDS), .temperature = 1},
            {.rows = 5},
            {.prefix = 700, .rows = 9, .outputs = 4, .temperature = 0.6F, .seed = UINT64_MAX - 5},
        };
        test_batch laid_out = make_batch(plans, COUNT_OF(plans), true);
        const float *logits = varied_logits(laid_out.outputs, vocabulary);
        const ts_choice *choices = run_choose(&laid_out, logits, vocabulary);
        for (int s = 0, output = 0; s < COUNT_OF(plans); s++) {
            for (int row = plans[s].rows - laid_out.spans[s].outputs; row < plans[s].rows; row++, output++) {
                name_case("vocabulary %d, span %d, row %d", vocabulary, s, row);
                int position = plans[s].prefix + (plans[s].parents ? depth_of(plans[s].parents, row) : row) + 1;
                expect_choice(choices[output], logits + output * vocabulary, vocabulary, &plans[s], position);
            }
        }
        name_case("vocabulary %d, the first row alone", vocabulary);
        test_batch alone = make_batch(&(span_plan){.rows = 1, .outputs = 1}, 1, false);
        expect_same_bits("log-probability", &run_choose(&alone, logits, vocabulary)->logprob, &choices->logprob, 1);
    }
}

/* The choices that `slices` ranks make, each holding some columns of the logits. */
static ts_choice *choose_by_partials(const test_batch *laid_out, const float *logits, int vocabulary, int slices) {
    int outputs = laid_out->outputs;
    ts_partial_argmax *partials = device_poisoned(sizeof(ts_partial_argmax) * slices * outputs);
    ts_choose_params params = {.choices = device_poisoned(outputs * sizeof(ts_choice)),
                               .output_rows = upload(laid_out->output_rows, outputs * sizeof(int32_t)),
                               .batch = laid_out->batch,
                               .outputs = outputs};
    for (int slice = 0; slice < slices; slice++) {
        params.first_token = vocabulary * slice / slices;
        params.vocabulary = vocabulary * (slice + 1) / slices - params.first_token;
        float *own = HOST_ARRAY(float, outputs *params.vocabulary);
        for (int i = 0; i < outputs * params.vocabulary; i++) {
            own[i] = logits[i / params.vocabulary * vocabulary + params.first_token + i % params.vocabulary];
        }
        params.logits = upload(own, sizeof(float) * outputs * params.vocabulary);
        params.partials = partials + slice * outputs;
        ts_op_choose(test_device(), &params);
    }
    ts_op_combine_argmax(test_device(), &params, partials, slices);
    return download(params.choices, outputs * sizeof(ts_choice));
}

static void check_partials(int vocabulary) {
    name_case("vocabulary %d", vocabulary);
    enum {
        ROWS = 40
    };
    const span_plan plans[] = {{.rows = ROWS, .outputs = ROWS},
                               {.prefix = 9, .rows = ROWS, .outputs = ROWS, .temperature = 0.8F, .seed = 5}};
    test_batch laid_out = make_batch(plans, COUNT_OF(plans), true);
    float *logits = random_floats((size_t)laid_out.outputs * vocabulary, 2);
    logits[100] = logits[vocabulary - 100] = 9; /* a tie between slices */
    logits[vocabulary + 500] = NAN;
    const ts_choice *whole = run_choose(&laid_out, logits, vocabulary);
    const ts_choice *combined = choose_by_partials(&laid_out, logits, vocabulary, 7);
    EXPECT_TRUE(combined[0].token == 100 && combined[1].token == -1);
    for (int output = 2; output < laid_out.outputs; output++) {
        EXPECT_EQUAL(combined[output].token, whole[output].token);
        expect_close("logprob", &combined[output].logprob, &whole[output].logprob, 1, LOGPROB_TOLERANCE);
    }
}

static void slices_of_the_vocabulary_give_the_same_token(void **state) {
    (void)state;
    check_partials(1000);
    check_partials(60000);
}

static void check_choices_of_nothing(int vocabulary) {
    for (int temperature = 0; temperature <= 1; temperature++) {
        name_case("vocabulary %d, temperature %d", vocabulary, temperature);
        span_plan plan = {.rows = 5, .outputs = 5, .temperature = (float)temperature};
        test_batch laid_out = make_batch(&plan, 1, false);
        float *logits = random_floats(5 * vocabulary, 3);
        logits[0] = NAN;
        logits[2 * vocabulary - 1] = -NAN;
        logits[2 * vocabulary + 77] = INFINITY;
        for (int token = 0; token < vocabulary; token++) {
            logits[3 * vocabulary + token] = -INFINITY;
        }
        const ts_choice *choices = run_choose(&laid_out, logits, vocabulary);
        for (int row = 0; row < 4; row++) {
            EXPECT(choices[row].token == -1, "row %d chose %d", row, choices[row].token);
        }
        expect_choice(choices[4], logits + 4 * vocabulary, vocabulary, &plan, 5);
    }
}

static void logits_with_nan_or_no_finite_maximum_choose_nothing(void **state) {
    (void)state;
    check_choices_of_nothing(3000);
    check_choices_of_nothing(20481);
}

/* Each sequence draws at `positions` positions, with its own index as its seed. */
static void expect_softmax_frequencies(float temperature, int sequences, int positions) {
    name_case("temperature %g, %d seeds, %d positions", temperature, sequences, positions);
    static const float row[] = {1, -1.5F, 0.3F, -INFINITY, 2, 0};
    int vocabulary = COUNT_OF(row);
    int draws = sequences * positions;
    span_plan *plans = HOST_ARRAY(span_plan, sequences);
    for (int s = 0; s < sequences; s++) {
        plans[s] = (span_plan){.rows = positions, .outputs = positions, .temperature = temperature, .seed = s};
    }
    float *logits = host_alloc(draws, sizeof row);
    for (int draw = 0; draw < draws; draw++) {
        memcpy(logits + draw * vocabulary, row, sizeof row);
    }
    test_batch laid_out = make_batch(plans, sequences, false);
    const ts_choice *choices = run_choose(&laid_out, logits, vocabulary);

    float tempered[COUNT_OF(row)];
    for (int token = 0; token < vocabulary; token++) {
        tempered[token] = row[token] / temperature;
    }
    for (int token = 0; token < vocabulary; token++) {
        int count = 0;
        for (int draw = 0; draw < draws; draw++) {
            count += choices[draw].token == token;
        }
        double probability = exp(tempered[token] - log_sum_exp(tempered, vocabulary));
        double deviation = sqrt(draws * probability * (1 - probability));
        EXPECT(fabs(count - draws * probability) <= 4 * deviation, "token %d came %d times, not about %.0f", token,
               count, draws * probability);
    }
}

static void sampled_frequencies_match_softmax(void **state) {
    (void)state;
    expect_softmax_frequencies(1, 1, 10000);
    expect_softmax_frequencies(0.6F, 2000, 1);
    expect_softmax_frequencies(2.5F, 100, 100);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(top_k_is_best_first_with_the_lower_id_on_a_tie),
        HARNESS_TEST(nan_spoils_only_its_own_row_of_top_k),
        HARNESS_TEST(choices_are_the_argmax_under_each_sequences_own_noise),
        HARNESS_TEST(slices_of_the_vocabulary_give_the_same_token),
        HARNESS_TEST(logits_with_nan_or_no_finite_maximum_choose_nothing),
        HARNESS_TEST(sampled_frequencies_match_softmax),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
