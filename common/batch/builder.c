#include "common/batch/builder.h"

#include "kernels/base/arithmetic.h"

#include <string.h>

enum {
    MIN_CONTEXT = 1024 /* shorter contexts share one graph */
};

/* The arrays of a batch, in the order that they lie in a block. The page lists come last, as their length varies. */
typedef struct block_arrays {
    ts_span *spans;
    ts_span_states *states;
    int32_t *tokens, *parents, *output_rows, *pages;
} block_arrays;

static block_arrays arrays_in(char *block, ts_batch_size size) {
    block_arrays arrays = {.spans = (ts_span *)block};
    arrays.states = (ts_span_states *)(arrays.spans + size.spans);
    arrays.tokens = (int32_t *)(arrays.states + size.spans);
    arrays.parents = arrays.tokens + size.rows;
    arrays.output_rows = arrays.parents + size.rows;
    arrays.pages = arrays.output_rows + size.outputs;
    return arrays;
}

static size_t block_bytes(ts_batch_size size, int pages) {
    return size.spans * (sizeof(ts_span) + sizeof(ts_span_states)) +
           ((size_t)2 * size.rows + size.outputs + pages) * sizeof(int32_t);
}

void ts_batch_builder_init(ts_batch_builder *stage, ts_device *device, ts_arena *arena, const ts_model_limits *limits,
                           int cache_slots, int max_context, int min_rows) {
    /* Sequences share pages, so their lists can be longer than the pool. The room does not shrink with the cache,
     * because a plan is made with the smallest one. */
    int listed = limits->max_sequences * ts_ceil_div(max_context, TS_PAGE_TOKENS);
    *stage = (ts_batch_builder){.device = device,
                                .limits = *limits,
                                .max_pages = ts_max(listed, cache_slots / TS_PAGE_TOKENS),
                                .min_rows = min_rows};
    ts_batch_size largest = {.rows = limits->max_rows, .spans = limits->max_sequences, .outputs = limits->max_rows};
    stage->host_block = ts_arena_alloc_host(arena, block_bytes(largest, stage->max_pages));
    stage->device_block = ts_arena_alloc(arena, block_bytes(largest, stage->max_pages));
    stage->batch.rows = ts_arena_alloc(arena, (size_t)limits->max_rows * sizeof(ts_row));
    stage->batch.mask = ts_arena_alloc(arena, (size_t)limits->max_rows * TS_MASK_WORDS * sizeof(uint32_t));
}

static int outputs_of(const ts_step_item *item) {
    return item->parents != NULL ? item->rows : item->outputs;
}

static int end_of(const ts_step_item *item) {
    return item->sequence->length + item->rows + item->spare_rows;
}

static int pages_of(const ts_step_item *item) {
    return ts_ceil_div(end_of(item), TS_PAGE_TOKENS);
}

static ts_status measure(const ts_batch_builder *stage, const ts_step_item *items, int count, ts_batch_size *size) {
    if (count < 1 || count > stage->limits.max_sequences) {
        return TS_FAIL(TS_INVALID, "a step takes 1 to %d sequences, not %d", stage->limits.max_sequences, count);
    }
    *size = (ts_batch_size){.spans = count};
    int pages = 0;
    for (const ts_step_item *item = items; item < items + count; item++) {
        if (item->rows < 1 || item->rows > stage->limits.max_rows - size->rows) {
            return TS_FAIL(TS_INVALID, "a step takes at least one row a sequence, and at most %d in all",
                           stage->limits.max_rows);
        }
        if (outputs_of(item) < 0 || outputs_of(item) > item->rows ||
            (item->parents != NULL && item->rows > TS_MAX_TREE_NODES)) {
            return TS_FAIL(TS_INVALID, "a step cannot give logits for %d of %d rows", outputs_of(item), item->rows);
        }
        pages += pages_of(item);
        if (pages_of(item) > item->sequence->page_count || pages > stage->max_pages) {
            return TS_FAIL(TS_INVALID, "a sequence of %d tokens has no pages of its own for %d more",
                           item->sequence->length, item->rows);
        }
        size->rows += item->rows;
        size->outputs += outputs_of(item);
        size->context = ts_max(size->context, end_of(item));
    }
    if (size->outputs > ts_max_outputs(&stage->limits)) {
        return TS_FAIL(TS_INVALID, "a step gives logits for at most %d rows, not %d", ts_max_outputs(&stage->limits),
                       size->outputs);
    }
    return TS_OK;
}

/* Tensor cores take rows eight at a time, so up to 64 rows the padding is free. Above that it is at most a quarter. */
static int padded_rows(int rows) {
    int unit = ts_next_power_of_two(rows) / 8;
    return rows <= 1 ? rows : ts_round_up(rows, ts_max(8, rows <= 256 ? ts_min(unit, 16) : unit));
}

static ts_batch_size padded_size(const ts_batch_builder *stage, ts_batch_size size) {
    const ts_model_limits *limits = &stage->limits;
    return (ts_batch_size){
        .rows = ts_min(padded_rows(ts_max(size.rows, stage->min_rows)), limits->max_rows),
        .spans = ts_min(ts_next_power_of_two(size.spans), limits->max_sequences),
        .context = ts_next_power_of_two(ts_max(size.context, MIN_CONTEXT)),
        .outputs = ts_min(padded_rows(size.outputs), ts_max_outputs(limits)),
    };
}

/* `span` says where the item's rows, pages and outputs start. */
static void write_item(block_arrays arrays, const ts_step_item *item, const ts_span *span) {
    if (item->tokens != NULL) {
        memcpy(arrays.tokens + span->first_row, item->tokens, (size_t)item->rows * sizeof(int32_t));
    }
    if (item->parents != NULL) {
        memcpy(arrays.parents + span->first_row, item->parents, (size_t)item->rows * sizeof(int32_t));
    }
    memcpy(arrays.pages + span->first_page, item->sequence->pages, (size_t)pages_of(item) * sizeof(int32_t));
    for (int output = 0; output < span->outputs; output++) {
        arrays.output_rows[span->first_output + output] = span->first_row + span->rows - span->outputs + output;
    }
}

static ts_span_states states_of(const ts_step_item *item) {
    const ts_sequence_states *held = &item->sequence->states;
    int length = item->sequence->length;
    ts_span_states states = {.start = length > 0 ? held->own : 0, .own = held->own};
    if (held->resumed.state != 0 && held->resumed.length == length) {
        states.start = held->resumed.state;
    }
    if (item->parents == NULL && held->saving.length > length && held->saving.length <= length + item->rows) {
        states.saved = held->saving.state;
        states.saved_rows = held->saving.length - length;
    }
    return states;
}

static bool is_replayed(const ts_batch_builder *stage, const ts_step_item *items, int count) {
    for (int i = 0; stage->replays_only_trees && i < count; i++) {
        if (items[i].parents == NULL) {
            return false;
        }
    }
    return ts_device_describe(stage->device)->kind == TS_DEVICE_CUDA;
}

ts_status ts_batch_build(ts_batch_builder *stage, const ts_step_item *items, int count) {
    ts_batch_size exact;
    TS_TRY(measure(stage, items, count, &exact));
    ts_batch_size size = is_replayed(stage, items, count) ? padded_size(stage, exact) : exact;
    block_arrays host = arrays_in(stage->host_block, size);
    memset(stage->host_block, 0, block_bytes(size, 0));

    ts_span next = {0};
    stage->batch.first_chain_row = stage->batch.chain_rows = 0;
    for (int i = 0; i < size.spans; i++) {
        ts_span *span = &host.spans[i];
        *span = next;
        if (i < count) {
            span->rows = items[i].rows;
            span->prefix = items[i].sequence->length;
            span->is_tree = items[i].parents != NULL;
            span->outputs = outputs_of(&items[i]);
            span->temperature = items[i].sampling.temperature;
            span->seed = items[i].sampling.seed;
            ts_batch_note_chain(&stage->batch, span);
            write_item(host, &items[i], span);
            host.states[i] = states_of(&items[i]);
            next.first_row += span->rows;
            next.first_output += span->outputs;
            next.first_page += pages_of(&items[i]);
        }
    }
    ts_device_copy(stage->device, stage->device_block, stage->host_block, block_bytes(size, next.first_page));

    block_arrays device = arrays_in(stage->device_block, size);
    stage->size = size;
    stage->spans = host.spans;
    stage->output_rows = device.output_rows;
    stage->span_states = device.states;
    stage->batch.row_count = size.rows;
    stage->batch.span_count = size.spans;
    stage->batch.max_context = size.context;
    stage->batch.spans = device.spans;
    stage->batch.pages = device.pages;
    stage->batch.tokens = device.tokens;
    stage->batch.parents = device.parents;
    return TS_OK;
}
