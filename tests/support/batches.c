/* Builds test batches. */
#include "tests/support/batches.h"

#include "kernels/base/arithmetic.h"
#include "tests/support/values.h"

#include <string.h>

enum {
    PADDING_ROWS = 3,
    PADDING_SPANS = 2,
    UNUSED_PAGES = 2,
};

static int pages_for(const ts_span *span) {
    return ts_ceil_div(span->prefix + span->rows, TS_PAGE_TOKENS);
}

/* Gives each span its rows and outputs, and fills in the counts. */
static ts_span *place_spans(test_batch *out, const span_plan *plans, int count, bool padded) {
    ts_batch *batch = &out->batch;
    batch->span_count = count + (padded ? PADDING_SPANS : 0);
    ts_span *spans = HOST_ARRAY(ts_span, batch->span_count);
    for (int i = 0; i < batch->span_count; i++) {
        span_plan plan = i < count ? plans[i] : (span_plan){0};
        spans[i] = (ts_span){
            .first_row = batch->row_count,
            .rows = plan.rows,
            .prefix = plan.prefix,
            .is_tree = plan.parents != NULL,
            .first_output = out->outputs,
            .outputs = plan.parents ? plan.rows : plan.outputs,
            .temperature = plan.temperature,
            .seed = plan.seed,
        };
        ts_batch_note_chain(batch, &spans[i]);
        out->outputs += spans[i].outputs;
        batch->row_count += plan.rows + (padded && (i % 2 == 0 || i >= count) ? PADDING_ROWS : 0);
        batch->max_context = ts_max(batch->max_context, (plan.prefix + plan.rows) * (padded ? 3 : 1));
    }
    return spans;
}

static void deal_pages(test_batch *out, ts_span *spans) {
    int page_count = UNUSED_PAGES;
    for (int i = 0; i < out->batch.span_count; i++) {
        page_count += pages_for(&spans[i]);
    }
    int32_t *deck = HOST_ARRAY(int32_t, page_count);
    for (int page = 0; page < page_count; page++) {
        int place = random_below(page + 1);
        deck[page] = deck[place];
        deck[place] = page;
    }
    size_t bytes = (page_count + out->batch.span_count) * sizeof(int32_t);
    int32_t *pages = host_poisoned(bytes);
    for (int i = 0, dealt = 0; i < out->batch.span_count; dealt += pages_for(&spans[i++])) {
        spans[i].first_page = dealt + i; /* which leaves a poisoned entry after each list */
        memcpy(pages + spans[i].first_page, deck + dealt, pages_for(&spans[i]) * sizeof *pages);
    }
    out->pages = pages;
    out->slots = page_count * TS_PAGE_TOKENS;
    out->batch.pages = upload(pages, bytes);
}

static void fill_rows(test_batch *out, const span_plan *plans, int count) {
    size_t bytes = out->batch.row_count * sizeof(int32_t);
    int32_t *tokens = host_alloc(bytes, 1);
    int32_t *parents = host_poisoned(bytes);
    int32_t *output_rows = HOST_ARRAY(int32_t, out->outputs);
    for (int i = 0; i < count; i++) {
        const ts_span *span = &out->spans[i];
        if (plans[i].tokens) {
            memcpy(tokens + span->first_row, plans[i].tokens, span->rows * sizeof *tokens);
        }
        if (plans[i].parents) {
            memcpy(parents + span->first_row, plans[i].parents, span->rows * sizeof *parents);
        }
        for (int output = 0; output < span->outputs; output++) {
            output_rows[span->first_output + output] = span->first_row + span->rows - span->outputs + output;
        }
    }
    out->output_rows = output_rows;
    out->batch.tokens = upload(tokens, bytes);
    out->batch.parents = upload(parents, bytes);
}

test_batch make_batch(const span_plan *plans, int count, bool padded) {
    test_batch out = {0};
    ts_span *spans = place_spans(&out, plans, count, padded);
    out.spans = spans;
    deal_pages(&out, spans);
    fill_rows(&out, plans, count);
    out.batch.spans = upload(spans, out.batch.span_count * sizeof *spans);
    out.batch.rows = device_poisoned(out.batch.row_count * sizeof(ts_row));
    out.batch.mask = device_poisoned(out.batch.row_count * sizeof(uint32_t) * TS_MASK_WORDS);
    return out;
}

int slot_of(const test_batch *batch, int span, int index) {
    int page = batch->pages[batch->spans[span].first_page + index / TS_PAGE_TOKENS];
    return page * TS_PAGE_TOKENS + index % TS_PAGE_TOKENS;
}

int32_t *random_parents(int nodes) {
    int32_t *parents = HOST_ARRAY(int32_t, nodes);
    parents[0] = -1;
    for (int node = 1; node < nodes; node++) {
        parents[node] = node - 1 - random_below(node % 5 ? ts_min(node, 3) : node);
    }
    return parents;
}

int depth_of(const int32_t *parents, int node) {
    return node == 0 ? 0 : 1 + depth_of(parents, parents[node]);
}
