/* Where rows stand and how they move: the layout of a batch, cache compaction, and gathering accepted rows. */
#include "kernels/ops.h"
#include "tests/support/batches.h"
#include "tests/support/values.h"

#include <string.h>

static void expect_mask(const uint32_t *mask, const int32_t *parents, int node, int nodes) {
    uint32_t expected[TS_MASK_WORDS] = {0};
    for (int seen = node; seen >= 0; seen = parents[seen]) {
        expected[seen / 32] |= 1U << seen % 32;
    }
    for (int word = 0; word * 32 < nodes; word++) {
        EXPECT(mask[word] == expected[word], "mask word %d is %#x, not %#x", word, mask[word], expected[word]);
    }
}

/* Node 1 is a leaf, and the others form one line, so every row of that line moves down by one. */
static int32_t *line_after_a_leaf(int nodes) {
    int32_t *parents = HOST_ARRAY(int32_t, nodes);
    for (int node = 0; node < nodes; node++) {
        parents[node] = node == 2 ? 0 : node - 1;
    }
    return parents;
}

static void the_layout_gives_positions_slots_and_ancestors(void **state) {
    (void)state;
    const span_plan plans[] = {
        {0, 1, .parents = random_parents(1)},
        {63, 31, .parents = random_parents(31)},
        {.rows = 0},
        {64, 32, .parents = random_parents(32)},
        {100, 33, .parents = random_parents(33)},
        {50, .rows = 1500},
        {4095, 65, .parents = random_parents(65)},
        {1, 1024, .parents = line_after_a_leaf(1024)},
        {7, 1024, .parents = random_parents(1024)},
    };
    test_batch laid_out = make_batch(plans, COUNT_OF(plans), true);
    int row_count = laid_out.batch.row_count;
    ts_op_layout(test_device(), &laid_out.batch);
    ts_row *rows = download(laid_out.batch.rows, row_count * sizeof *rows);
    const uint32_t *mask = download(laid_out.batch.mask, row_count * sizeof *mask * TS_MASK_WORDS);
    bool *covered = HOST_ARRAY(bool, row_count);
    for (int s = 0; s < COUNT_OF(plans); s++) {
        for (int node = 0; node < plans[s].rows; node++) {
            name_case("span %d, node %d", s, node);
            int row = laid_out.spans[s].first_row + node;
            covered[row] = true;
            EXPECT_EQUAL(rows[row].span, s);
            EXPECT_EQUAL(rows[row].slot, slot_of(&laid_out, s, plans[s].prefix + node));
            EXPECT_EQUAL(rows[row].position - plans[s].prefix,
                         plans[s].parents ? depth_of(plans[s].parents, node) : node);
            if (plans[s].parents) {
                expect_mask(mask + row * TS_MASK_WORDS, plans[s].parents, node, plans[s].rows);
            }
        }
    }
    name_case("padding");
    for (int row = 0; row < row_count; row++) {
        EXPECT(covered[row] || rows[row].span == -1, "row %d has span %d", row, rows[row].span);
    }
}

/* A batch in which each span has accepted the path to its last row. */
typedef struct accepted_batch {
    test_batch laid_out;
    ts_paths host, device;
} accepted_batch;

static accepted_batch make_accepted_batch(void) {
    const span_plan plans[] = {
        {60, 12, .parents = random_parents(12)},
        {5, 1, .parents = random_parents(1)},
        {62, 200, .parents = line_after_a_leaf(200)},
        {.rows = 0},
        {30, .rows = 70},
        {0, 3, .parents = (const int32_t[]){-1, 0, 0}},
        {127, 300, .parents = random_parents(300)},
    };
    accepted_batch out = {.laid_out = make_batch(plans, COUNT_OF(plans), true)};
    size_t length_bytes = out.laid_out.batch.span_count * sizeof(int32_t);
    size_t step_bytes = out.laid_out.batch.row_count * sizeof(ts_accepted);
    out.host = (ts_paths){host_alloc(length_bytes, 1), host_poisoned(step_bytes)};
    for (int s = 0; s < COUNT_OF(plans); s++) {
        const int32_t *parents = plans[s].parents;
        int node = plans[s].rows - 1;
        out.host.lengths[s] = parents ? depth_of(parents, node) + 1 : plans[s].rows;
        for (int step = out.host.lengths[s] - 1; step >= 0; step--, node = parents ? parents[node] : node - 1) {
            out.host.steps[out.laid_out.spans[s].first_row + step].node = node;
        }
    }
    out.device = (ts_paths){upload(out.host.lengths, length_bytes), upload(out.host.steps, step_bytes)};
    return out;
}

/* Makes one layer of `expected` what compaction must leave. Rejected slots may hold anything, so they take `actual`. */
static void compact_layer(const accepted_batch *accepted, float *expected, const float *actual, int width) {
    const test_batch *laid_out = &accepted->laid_out;
    for (int s = 0; s < laid_out->batch.span_count; s++) {
        const ts_span *span = &laid_out->spans[s];
        for (int i = 0; i < span->rows; i++) {
            bool kept = i < accepted->host.lengths[s];
            int node = kept ? accepted->host.steps[span->first_row + i].node : i;
            const float *from = (kept ? expected : actual) + slot_of(laid_out, s, span->prefix + node) * width;
            memmove(expected + slot_of(laid_out, s, span->prefix + i) * width, from, width * sizeof *from);
        }
    }
}

static const struct {
    ts_dtype dtype;
    int width;
} ROW_TYPES[] = {{TS_BF16, 576}, {TS_F32, 80}, {TS_BF16, 7}, {TS_F32, 1}, {TS_BF16, 60}, {TS_F32, 576}};

static void compaction_moves_accepted_rows_and_no_others(void **state) {
    (void)state;
    enum {
        LAYERS = 3
    };
    for (int i = 0; i < COUNT_OF(ROW_TYPES); i++, end_case()) {
        ts_dtype dtype = ROW_TYPES[i].dtype;
        int width = ROW_TYPES[i].width;
        name_case("%d %s values a row", width, ts_dtype_name(dtype));
        accepted_batch accepted = make_accepted_batch();
        int slots = accepted.laid_out.slots;
        int count = LAYERS * slots * width;
        table cache = random_table(dtype, 1, count); /* as one row, since a cache has no gaps */
        ts_op_compact(test_device(),
                      &(ts_compact_params){
                          {cache.view.data, dtype, width}, LAYERS, slots, accepted.device, accepted.laid_out.batch});
        const float *actual = read_table(&cache);
        float *expected = to_floats(cache.values, TS_F32, count);
        for (int first = 0; first < count; first += slots * width) {
            compact_layer(&accepted, expected + first, actual + first, width);
        }
        expect_same_bits("cache", actual, expected, count);
    }
}

static void gathering_puts_each_path_at_its_spans_first_row(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(ROW_TYPES); i++, end_case()) {
        int width = ROW_TYPES[i].width;
        name_case("%d %s values a row", width, ts_dtype_name(ROW_TYPES[i].dtype));
        accepted_batch accepted = make_accepted_batch();
        ts_batch batch = accepted.laid_out.batch;
        table in = random_table(ROW_TYPES[i].dtype, batch.row_count, width);
        table out = blank_table(ROW_TYPES[i].dtype, batch.row_count, width);
        ts_op_gather_paths(test_device(), &(ts_gather_paths_params){out.view, in.view, width, accepted.device, batch});
        const float *actual = read_table(&out);
        for (int s = 0; s < batch.span_count; s++) {
            int first = accepted.laid_out.spans[s].first_row;
            for (int row = first; row < first + accepted.host.lengths[s]; row++) {
                const float *expected = in.values + (first + accepted.host.steps[row].node) * width;
                expect_same_bits(format_text("row %d", row), actual + row * width, expected, width);
            }
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(the_layout_gives_positions_slots_and_ancestors),
        HARNESS_TEST(compaction_moves_accepted_rows_and_no_others),
        HARNESS_TEST(gathering_puts_each_path_at_its_spans_first_row),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
