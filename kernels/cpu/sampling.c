/* Logits processors and sampling, a row at a time. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/noise_blend.h"

enum {
    LOGIT_WORK = 64,        /* what one logit costs here, in the multiply-adds of a vector loop */
    TALLIED_TOKENS = 16384, /* at a time, on the stack */
};

static void for_each_row(ts_device *device, const ts_logit_rows *rows, ts_task *task, const void *params) {
    ts_threads_run(ts_cpu(device)->threads, rows->count, (double)rows->count * rows->vocabulary * LOGIT_WORK, task,
                   params);
}

void ts_cpu_join_slices(ts_device *device, const ts_join_slices_params *params) {
    (void)device;
    size_t vocabulary = params->starts[params->ranks];
    for (int rank = 0; rank < params->ranks; rank++) {
        size_t width = params->starts[rank + 1] - params->starts[rank];
        for (size_t row = 0; row < (size_t)params->rows; row++) {
            memcpy(params->out + row * vocabulary + params->starts[rank],
                   params->slices + rank * params->rank_step + row * width, width * sizeof(float));
        }
    }
}

static void mask_row(const void *context, int output) {
    const ts_mask_logits_params *params = context;
    ts_logit_row row = ts_logit_row_at(&params->rows, output);
    if (!ts_changes_choice(&row.processors)) {
        return;
    }
    size_t start = (size_t)output * params->rows.vocabulary;
    for (int token = 0; token < params->rows.vocabulary; token++) {
        params->masked[start + token] = ts_masked_logit(params, output, token, params->logits[start + token]);
    }
}

void ts_cpu_mask_logits(ts_device *device, const ts_mask_logits_params *params) {
    for_each_row(device, &params->rows, mask_row, params);
}

/* For `count` tokens from `first` on. */
static void penalise(const ts_process_logits_params *params, const ts_logit_row *row, float *logits, int first,
                     int count) {
    uint32_t tallies[TALLIED_TOKENS];
    memset(tallies, 0, count * sizeof *tallies);
    for (int position = ts_first_counted(params, row); position <= row->position; position++) {
        int index = ts_token_seen_at(params, row, position) - first;
        if (index >= 0 && index < count) {
            bool in_prompt = position < row->processors.prompt_length;
            tallies[index] = in_prompt ? tallies[index] | TS_IN_PROMPT : tallies[index] + TS_IN_OUTPUT;
        }
    }
    for (int index = 0; index < count; index++) {
        logits[first + index] = ts_penalised(&row->processors, logits[first + index], tallies[index]);
    }
}

static ts_search find_digit(ts_search search, const ts_logit_row *row, ts_weighing weighing, int digit,
                            const float *logits, int vocabulary) {
    int id_bits = ts_id_bits(vocabulary);
    uint64_t bins[TS_DIGIT_BINS] = {0};
    uint64_t total = 0;
    for (int token = 0; token < vocabulary; token++) {
        int bin = ts_search_bin(&search, ts_order_key(logits[token], token, id_bits), digit, id_bits);
        if (bin >= 0) {
            uint64_t weight = ts_token_weight(row, weighing, logits[token], search.cutoff.highest);
            bins[bin] += weight;
            total += weight;
        }
    }
    if (digit == 0) {
        search.wanted = ts_kept_weight(&row->processors, weighing, total);
    }
    int bin = TS_DIGIT_BINS - 1;
    uint64_t above = 0;
    for (; bin > 0 && above + bins[bin] < search.wanted; bin--) {
        above += bins[bin];
    }
    return ts_search_enter(search, bin, above, digit, id_bits);
}

static ts_cutoff find_cutoff(const ts_logit_row *row, const float *logits, int vocabulary) {
    float highest = -INFINITY;
    for (int token = 0; token < vocabulary; token++) {
        highest = logits[token] > highest ? logits[token] : highest;
    }
    int id_bits = ts_id_bits(vocabulary);
    ts_search search = ts_search_start(row, highest, id_bits);
    for (ts_weighing weighing = TS_BY_COUNT; weighing <= TS_BY_MASS; weighing++) {
        for (int digit = 0; ts_is_searched(&row->processors, weighing) && digit < ts_key_digits(id_bits); digit++) {
            search = find_digit(search, row, weighing, digit, logits, vocabulary);
        }
    }
    return search.cutoff;
}

static void process_row(const void *context, int output) {
    const ts_process_logits_params *params = context;
    ts_logit_row row = ts_logit_row_at(&params->rows, output);
    if (!ts_changes_choice(&row.processors)) {
        return;
    }
    int vocabulary = params->rows.vocabulary;
    float *logits = params->adjusted + (size_t)output * vocabulary;
    memmove(logits, params->logits + (size_t)output * vocabulary, vocabulary * sizeof *logits);
    for (int i = 0; i < row.processors.bias_count; i++) {
        ts_logit_bias entry = params->biases[row.processors.first_bias + i];
        if (entry.token >= 0 && entry.token < vocabulary) {
            logits[entry.token] += entry.bias;
        }
    }
    for (int first = 0; ts_first_counted(params, &row) <= row.position && first < vocabulary; first += TALLIED_TOKENS) {
        penalise(params, &row, logits, first, ts_min(TALLIED_TOKENS, vocabulary - first));
    }
    params->cutoffs[output] = find_cutoff(&row, logits, vocabulary);
}

void ts_cpu_process_logits(ts_device *device, const ts_process_logits_params *params) {
    for_each_row(device, &params->rows, process_row, params);
}

static void draw_row(const void *context, int output) {
    const ts_draw_params *params = context;
    ts_logit_row row = ts_logit_row_at(&params->rows, output);
    uint64_t best = 0;
    if (ts_changes_choice(&row.processors)) {
        int vocabulary = params->rows.vocabulary;
        int id_bits = ts_id_bits(vocabulary);
        const float *logits = params->adjusted + (size_t)output * vocabulary;
        ts_chooser chooser = ts_chooser_of_row(&params->rows.batch, row.index);
        for (int token = 0; token < vocabulary; token++) {
            best = ts_higher_key(best, ts_draw_key(chooser, params->cutoffs[output], logits[token], token, id_bits));
        }
    }
    params->choices[output] = ts_drawn_choice(params, output, best);
    for (int place = 0; place < params->top_count; place++) {
        ts_write_alternative(params, output, place);
    }
}

void ts_cpu_draw(ts_device *device, const ts_draw_params *params) {
    for_each_row(device, &params->rows, draw_row, params);
}

static void blend_row(const void *context, int output) {
    const ts_blend_noise_params *params = context;
    ts_logit_row row = ts_logit_row_at(&params->rows, output);
    if (row.span.temperature > 0.0F) {
        float *logits = params->logits + (size_t)output * params->rows.vocabulary;
        ts_noise_blend blend = ts_noise_blend_for(params, &row, output);
        for (int token = 0; token < params->rows.vocabulary; token++) {
            logits[token] = ts_blended_score(blend, logits[token], token);
        }
    }
}

void ts_cpu_blend_noise(ts_device *device, const ts_blend_noise_params *params) {
    for_each_row(device, &params->rows, blend_row, params);
}
