#include "verifier_svc/ranks/command.h"

#include "kernels/base/arithmetic.h"

#include <math.h>
#include <string.h>

/* A step's body is a wire_taps, a wire_item for each item, and then each item's pages, tokens and, in a tree, parents,
 * its scored tokens and its logit biases. */
typedef struct wire_taps {
    int32_t count, projected;
    int32_t layers[TS_MAX_TAPS];
} wire_taps;

typedef struct wire_item {
    ts_sampling sampling; /* its `biases` is NULL, since they follow among the arrays */
    int32_t length, pages, rows, outputs, is_tree, prompt_length, is_masked, is_scored;
    ts_sequence_states states;
} wire_item;

enum {
    BIAS_VALUES = sizeof(ts_logit_bias) / sizeof(int32_t)
};

_Static_assert(sizeof(wire_taps) % _Alignof(wire_item) == 0, "the items are read in place");

static ts_status begin(ts_command_kind kind, int argument, ts_buffer *out) {
    out->bytes = 0;
    return ts_buffer_append(out, &(ts_command_header){.kind = kind, .argument = argument}, sizeof(ts_command_header));
}

/* Pages that are only reserved stay out of the message. */
static int pages_in_use(const ts_step_item *item) {
    return ts_min(ts_ceil_div(item->sequence->length + item->rows, TS_PAGE_TOKENS), item->sequence->page_count);
}

ts_status ts_command_write_step(const ts_taps *taps, const ts_step_item *items, int count, ts_buffer *out) {
    TS_TRY(begin(TS_COMMAND_STEP, count, out));
    wire_taps sent_taps = {.count = taps->count, .projected = taps->projected};
    memcpy(sent_taps.layers, taps->layers, taps->count * sizeof *taps->layers);
    TS_TRY(ts_buffer_append(out, &sent_taps, sizeof sent_taps));
    for (const ts_step_item *item = items; item < items + count; item++) {
        wire_item sent = {.sampling = item->sampling,
                          .length = item->sequence->length,
                          .pages = pages_in_use(item),
                          .rows = item->rows,
                          .outputs = item->outputs,
                          .is_tree = item->parents != NULL,
                          .prompt_length = item->prompt_length,
                          .is_masked = item->is_masked,
                          .is_scored = item->scored != NULL,
                          .states = item->sequence->states};
        sent.sampling.biases = NULL;
        TS_TRY(ts_buffer_append(out, &sent, sizeof sent));
    }
    for (const ts_step_item *item = items; item < items + count; item++) {
        TS_TRY(ts_buffer_append(out, item->sequence->pages, pages_in_use(item) * sizeof(int32_t)));
        TS_TRY(ts_buffer_append(out, item->tokens, item->rows * sizeof(int32_t)));
        TS_TRY(item->parents != NULL ? ts_buffer_append(out, item->parents, item->rows * sizeof(int32_t)) : TS_OK);
        TS_TRY(item->scored != NULL ? ts_buffer_append(out, item->scored, item->outputs * sizeof(int32_t)) : TS_OK);
        TS_TRY(ts_buffer_append(out, item->sampling.biases, item->sampling.bias_count * sizeof(ts_logit_bias)));
    }
    ((ts_command_header *)out->data)->body_bytes = out->bytes - sizeof(ts_command_header);
    return TS_OK;
}

ts_status ts_command_write_read_logits(int item, ts_buffer *out) {
    return begin(TS_COMMAND_READ_LOGITS, item, out);
}

static ts_status check_range(const char *name, int64_t value, int64_t low, int64_t high) {
    if (value < low || value > high) {
        return TS_FAIL(TS_INVALID, "rank 0 sent a command whose %s is %lld, not from %lld to %lld", name,
                       (long long)value, (long long)low, (long long)high);
    }
    return TS_OK;
}

static int64_t bytes_before_arrays(int count) {
    return (int64_t)(sizeof(wire_taps) + count * sizeof(wire_item));
}

ts_status ts_command_check_header(const ts_command_header *header, const ts_model_limits *limits, int last_count) {
    TS_TRY(check_range("kind", header->kind, TS_COMMAND_STEP, TS_COMMAND_READ_LOGITS));
    if (header->kind == TS_COMMAND_READ_LOGITS) {
        TS_TRY(check_range("item", header->argument, 0, last_count - 1));
        return check_range("size", (int64_t)header->body_bytes, 0, 0);
    }
    TS_TRY(check_range("count of items", header->argument, 1, ts_min(limits->max_sequences, TS_MAX_TREE_NODES)));
    int64_t least = bytes_before_arrays(header->argument);
    int64_t most_pages = ts_min(limits->cache_tokens, TS_MAX_CONTEXT) / TS_PAGE_TOKENS; /* of one item; items share */
    int64_t most_values =
        header->argument * (most_pages + (int64_t)TS_MAX_LOGIT_BIASES * BIAS_VALUES) + 2 * (int64_t)limits->max_rows;
    return check_range("size", (int64_t)header->body_bytes, least, least + most_values * (int64_t)sizeof(int32_t));
}

static ts_status read_taps(const wire_taps *sent, int layers, ts_taps *out) {
    TS_TRY(check_range("count of taps", sent->count, 0, TS_MAX_TAPS));
    *out = (ts_taps){.count = sent->count, .projected = sent->projected != 0};
    memcpy(out->layers, sent->layers, sent->count * sizeof *out->layers);
    return ts_taps_check(out, layers);
}

/* What is left of a body's arrays. */
typedef struct values {
    int32_t *next;
    int64_t count;
} values;

/* Takes an array of ids that lie from `low` to `high`. */
static ts_status take(values *left, const char *name, int count, int low, int high, int32_t **out) {
    TS_TRY(check_range("length of an array", count, 0, left->count));
    for (int i = 0; i < count; i++) {
        TS_TRY(check_range(name, left->next[i], low, high));
    }
    *out = left->next;
    left->next += count;
    left->count -= count;
    return TS_OK;
}

static ts_status check_tree(const int32_t *parents, int nodes) {
    for (int node = 0; node < nodes; node++) {
        TS_TRY(check_range("parent", parents[node], node == 0 ? -1 : 0, node - 1));
    }
    return TS_OK;
}

/* The kernels stay within their memory whatever the other parameters are. */
static ts_status read_sampling(const ts_sampling *sent, values *left, int vocabulary, ts_sampling *out) {
    if (!isfinite(sent->temperature) || sent->temperature < 0) {
        return TS_FAIL(TS_INVALID, "rank 0 sent a command whose temperature is %g", (double)sent->temperature);
    }
    TS_TRY(check_range("count of logit biases", (int64_t)sent->bias_count, 0, TS_MAX_LOGIT_BIASES));
    int32_t *words = NULL;
    TS_TRY(take(left, "logit bias", (int)sent->bias_count * BIAS_VALUES, INT32_MIN, INT32_MAX, &words));
    *out = *sent;
    out->biases = (const ts_logit_bias *)words;
    for (size_t i = 0; i < out->bias_count; i++) {
        TS_TRY(check_range("biased token", out->biases[i].token, 0, vocabulary - 1));
    }
    return TS_OK;
}

static ts_status check_states(const ts_sequence_states *sent, int most) {
    TS_TRY(check_range("state", sent->own, 0, most));
    TS_TRY(check_range("resumed state", sent->resumed.state, 0, most));
    return check_range("saved state", sent->saving.state, 0, most);
}

static ts_status read_item(const wire_item *sent, values *left, const ts_target_config *config,
                           const ts_model_limits *limits, ts_step_item *item) {
    TS_TRY(check_range("count of rows", sent->rows, 1, limits->max_rows));
    TS_TRY(check_range("count of outputs", sent->outputs, 0, sent->rows));
    int32_t *pages = NULL;
    int32_t *tokens = NULL;
    int32_t *parents = NULL;
    TS_TRY(take(left, "page", sent->pages, 0, limits->cache_tokens / TS_PAGE_TOKENS - 1, &pages));
    TS_TRY(take(left, "token", sent->rows, 0, config->vocabulary - 1, &tokens));
    if (sent->is_tree) {
        TS_TRY(take(left, "parent", sent->rows, -1, sent->rows - 1, &parents));
        TS_TRY(check_tree(parents, sent->rows));
    }
    int32_t *scored = NULL;
    if (sent->is_scored) {
        TS_TRY(check_range("mark of a scored tree", sent->is_tree, 0, 0));
        TS_TRY(take(left, "scored token", sent->outputs, 0, config->vocabulary - 1, &scored));
    }
    int room = ts_min(config->max_context, sent->pages * TS_PAGE_TOKENS) - sent->rows;
    TS_TRY(check_range("sequence length", sent->length, 0, room));
    TS_TRY(check_states(&sent->states, ts_state_count(limits)));
    *item->sequence =
        (ts_kv_sequence){.pages = pages, .page_count = sent->pages, .length = sent->length, .states = sent->states};
    *item = (ts_step_item){item->sequence,
                           tokens,
                           parents,
                           sent->rows,
                           sent->outputs,
                           .prompt_length = sent->prompt_length,
                           .is_masked = sent->is_masked != 0,
                           .scored = scored};
    return read_sampling(&sent->sampling, left, config->vocabulary, &item->sampling);
}

ts_status ts_command_read_step(const ts_command_header *header, void *body, const ts_target_config *config,
                               const ts_model_limits *limits, ts_step_command *out) {
    TS_TRY(read_taps(body, config->decoder.layers, &out->taps));
    wire_item *sent = (wire_item *)((wire_taps *)body + 1);
    out->count = header->argument;
    int64_t array_bytes = (int64_t)header->body_bytes - bytes_before_arrays(out->count);
    values left = {(int32_t *)(sent + out->count), array_bytes / (int64_t)sizeof(int32_t)};
    for (int i = 0; i < out->count; i++) {
        out->items[i].sequence = &out->sequences[i];
        TS_TRY(read_item(&sent[i], &left, config, limits, &out->items[i]));
    }
    return check_range("count of spare values", left.count, 0, 0);
}

ts_status ts_command_check_masks(const ts_token_masks *masks) {
    TS_TRY(check_range("count of masks", masks->count, 0, masks->outputs));
    for (int output = 0; output < masks->outputs; output++) {
        TS_TRY(check_range("mask", masks->of_output[output], TS_MASK_UNKNOWN, masks->count - 1));
    }
    return TS_OK;
}
