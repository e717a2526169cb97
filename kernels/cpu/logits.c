/* Top-k for the drafter, and argmax or Gumbel-max sampling for the target. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/formulas.h"
#include "kernels/math/ranking.h"

#include <stdlib.h>

/* What one logit costs here, in the multiply-adds of a vector loop. */
enum {
    LOGIT_WORK = 64
};

/* The highest logit, and the sum of exp(logit - highest). NaN anywhere in the row makes that NaN. */
typedef struct softmax_terms {
    float highest, total;
} softmax_terms;

static softmax_terms softmax_terms_of(const float *logits, int vocabulary) {
    float highest = -INFINITY;
    for (int token = 0; token < vocabulary; token++) {
        highest = logits[token] > highest ? logits[token] : highest;
    }
    double total = 0.0;
    for (int token = 0; token < vocabulary; token++) {
        total += expf(logits[token] - highest);
    }
    return (softmax_terms){highest, (float)total};
}

static int compare_falling(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left < right) - (left > right);
}

static void top_k_row(const void *context, int row) {
    const ts_top_k_params *params = context;
    const float *logits = params->logits + (size_t)row * params->vocabulary;

    /* Collects keys above the k-th best known so far, and thins them back to k whenever there are twice that. */
    uint64_t keys[2 * TS_MAX_TREE_NODES] = {0};
    uint64_t threshold = 0;
    int count = 0;
    for (int token = 0; token < params->vocabulary; token++) {
        keys[count] = ts_rank_key(logits[token], token);
        count += keys[count] > threshold;
        if (count == 2 * params->k || token == params->vocabulary - 1) {
            qsort(keys, count, sizeof *keys, compare_falling);
            count = params->k;
            threshold = keys[count - 1];
        }
    }

    softmax_terms terms = softmax_terms_of(logits, params->vocabulary);
    for (int rank = 0; rank < params->k; rank++) {
        int32_t token = ts_ranked_id(keys[rank]);
        params->tokens[(size_t)row * params->k + rank] = token;
        params->logprobs[(size_t)row * params->k + rank] = (logits[token] - terms.highest) - logf(terms.total);
    }
}

void ts_cpu_top_k(ts_device *device, const ts_top_k_params *params) {
    double work = (double)params->rows * params->vocabulary * LOGIT_WORK;
    ts_threads_run(ts_cpu(device)->threads, params->rows, work, top_k_row, params);
}

static void choose_row(const void *context, int output) {
    const ts_choose_params *params = context;
    const float *logits = params->logits + (size_t)output * params->vocabulary;
    softmax_terms terms = softmax_terms_of(logits, params->vocabulary);
    ts_chooser chooser = ts_chooser_for(params, output);
    uint64_t best = 0;
    for (int index = 0; index < params->vocabulary; index++) {
        float score = ts_choice_score(chooser, logits[index], terms.highest, params->first_token + index);
        best = ts_higher_key(best, ts_rank_key(score, index));
    }
    int32_t index = ts_ranked_id(best);
    ts_partial_argmax_of(params, output, chooser,
                         (ts_partial_argmax){params->first_token + index, logits[index], terms.highest, terms.total});
}

void ts_cpu_choose(ts_device *device, const ts_choose_params *params) {
    double work = (double)params->outputs * params->vocabulary * LOGIT_WORK;
    ts_threads_run(ts_cpu(device)->threads, params->outputs, work, choose_row, params);
}

void ts_cpu_combine_argmax(ts_device *device, const ts_choose_params *params, const ts_partial_argmax *partials,
                           int ranks) {
    (void)device;
    for (int output = 0; output < params->outputs; output++) {
        params->choices[output] =
            ts_combine_argmax(ts_chooser_for(params, output), partials + output, ranks, params->outputs);
    }
}
