/* Attention against the reference, and against itself: a row's bits must not depend on its company. */
#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"
#include "tests/support/batches.h"
#include "tests/support/bundle.h"
#include "tests/support/values.h"

#include <math.h>

typedef struct attention_setup {
    ts_dtype dtype;
    ts_attention_shape shape;
    float scale;
    bool bidirectional;
    int window;
} attention_setup;

typedef struct sequence {
    span_plan plan;
    const float *prefix;  /* [plan.prefix, cache width] */
    const float *keys;    /* [plan.rows, cache width] */
    const float *queries; /* [plan.rows, query width] */
    const float *out;     /* [plan.rows, out width], from run_attention */
} sequence;

static size_t cache_width(const ts_attention_shape *shape) {
    return (size_t)shape->kv_heads * ts_max(shape->key_width, shape->value_offset + shape->value_width);
}

static size_t query_width(const ts_attention_shape *shape) {
    return (size_t)shape->heads * shape->key_width;
}

static size_t out_width(const ts_attention_shape *shape) {
    return (size_t)shape->heads * shape->value_width;
}

static bool suits_tensor_cores(const attention_setup *setup) {
    const ts_attention_shape *shape = &setup->shape;
    bool mla = shape->key_width == 576 && shape->value_width == 512 && shape->value_offset == 0;
    bool grouped = (shape->key_width == 64 || shape->key_width == 128 || shape->key_width == 256) &&
                   shape->value_width == shape->key_width && shape->value_offset == shape->key_width;
    return setup->dtype == TS_BF16 && (mla || grouped);
}

/* Slots that no sequence has filled hold NaN. */
static ts_view upload_cache(const attention_setup *setup, const test_batch *laid_out, const sequence *sequences,
                            int count) {
    size_t width = cache_width(&setup->shape);
    size_t row_bytes = width * ts_dtype_size(setup->dtype);
    uint8_t *cache = host_poisoned(laid_out->slots * row_bytes);
    for (int s = 0; s < count; s++) {
        int prefix = sequences[s].plan.prefix;
        for (int i = 0; i < prefix + sequences[s].plan.rows; i++) {
            const float *row = i < prefix ? sequences[s].prefix + i * width : sequences[s].keys + (i - prefix) * width;
            ts_convert(cache + slot_of(laid_out, s, i) * row_bytes, setup->dtype, row, TS_F32, width);
        }
    }
    return (ts_view){upload(cache, laid_out->slots * row_bytes), setup->dtype, (int)width};
}

/* Runs the sequences as one batch, and checks that padding rows stay unwritten. */
static void run_attention(const attention_setup *setup, sequence *sequences, int count, bool padded) {
    span_plan *plans = HOST_ARRAY(span_plan, count);
    for (int s = 0; s < count; s++) {
        plans[s] = sequences[s].plan;
    }
    test_batch laid_out = make_batch(plans, count, padded);
    int rows = laid_out.batch.row_count;
    size_t in_width = query_width(&setup->shape);
    size_t width = out_width(&setup->shape);
    float *queries = host_poisoned(rows * in_width * sizeof *queries);
    for (int s = 0; s < count; s++) {
        memcpy(queries + laid_out.spans[s].first_row * in_width, sequences[s].queries,
               plans[s].rows * in_width * sizeof *queries);
    }
    table out = blank_table(setup->dtype, rows, (int)width);
    size_t scratch_bytes = ts_attention_scratch_bytes(test_device(), &setup->shape, rows);
    ts_attention_params params = {
        .out = out.view,
        .query = table_of(setup->dtype, rows, (int)in_width, queries).view,
        .cache = upload_cache(setup, &laid_out, sequences, count),
        .shape = setup->shape,
        .batch = laid_out.batch,
        .scale = setup->scale,
        .bidirectional = setup->bidirectional,
        .window = setup->window,
        .scratch = device_zeroed(scratch_bytes),
        .scratch_bytes = scratch_bytes,
    };
    ts_device_info before = *ts_device_describe(test_device());
    ts_op_layout(test_device(), &laid_out.batch);
    ts_op_attention(test_device(), &params);
    const float *values = read_table(&out);
    expect_kernels_since(&before, suits_tensor_cores(setup));
    for (int s = 0; s < count; s++) {
        int end = laid_out.spans[s].first_row + plans[s].rows;
        int next = s + 1 < count ? laid_out.spans[s + 1].first_row : rows;
        sequences[s].out = values + laid_out.spans[s].first_row * width;
        expect_untouched("padding rows", values + end * width, (next - end) * width);
    }
}

/* ---- Against the reference ---- */

static void check_case(const bundle *source) {
    const int32_t *shape = int_field(source, "shape");
    attention_setup setup = {
        .dtype = field(source, "cache").dtype == TS_KDTR_BF16 ? TS_BF16 : TS_F32,
        .shape = {shape[0], shape[1], shape[2], shape[3], shape[4]},
        .scale = *float_field(source, "scale"),
        .bidirectional = *int_field(source, "bidirectional"),
        .window = *int_field(source, "window"),
    };
    int count = (int)field(source, "spans").shape[0];
    const int32_t *span = int_field(source, "spans"); /* prefix, rows, is_tree */
    const int32_t *parents = int_field(source, "parents");
    const float *cache = float_field(source, "cache");
    const float *queries = float_field(source, "queries");
    sequence *sequences = HOST_ARRAY(sequence, count);
    for (int s = 0; s < count; s++, span += 3) {
        const float *keys = cache + span[0] * cache_width(&setup.shape);
        sequences[s] =
            (sequence){.plan = {span[0], span[1], .parents = span[2] ? parents : NULL}, cache, keys, queries};
        cache = keys + span[1] * cache_width(&setup.shape);
        queries += span[1] * query_width(&setup.shape);
        parents += span[1];
    }
    run_attention(&setup, sequences, count, true);

    /* Values lie within 1 of zero. In BF16, the softmax weights and the result may each be rounded. */
    tolerance allowed = setup.dtype == TS_F32 ? (tolerance){1e-5F, 0} : stored_within(TS_BF16, 4e-3F);
    const float *expected = float_field(source, "expected");
    for (int s = 0; s < count; s++) {
        size_t values = sequences[s].plan.rows * out_width(&setup.shape);
        expect_close(format_text("span %d", s), sequences[s].out, expected, values, allowed);
        expected += values;
    }
}

static void attention_matches_the_reference(void **state) {
    (void)state;
    for (bundle cases = open_bundle("attention.kdtr"); next_case(&cases);) {
        if (on_gpu() || !*int_field(&cases, "gpu_only")) {
            check_case(&cases);
        }
    }
}

/* ---- The exactness rule ---- */

/* One text, with a key for each of its tokens and a query for its last few. */
typedef struct text {
    const attention_setup *setup;
    int length, queried;
    const float *keys, *queries;
} text;

/* `rows` tokens from `first` on, as a chain after the tokens before them. */
static sequence piece_of(const text *source, int first, int rows) {
    const ts_attention_shape *shape = &source->setup->shape;
    const float *queries = source->queries + (first - (source->length - source->queried)) * query_width(shape);
    return (sequence){.plan = {first, .rows = rows}, source->keys, source->keys + first * cache_width(shape), queries};
}

/* The same chain as a tree, in which each node but the root comes after `siblings` whose keys and queries are NaN. */
static sequence among_siblings(const attention_setup *setup, sequence chain, int siblings) {
    size_t key_bytes = cache_width(&setup->shape) * sizeof(float);
    size_t query_bytes = query_width(&setup->shape) * sizeof(float);
    int step = siblings + 1;
    int nodes = 1 + (chain.plan.rows - 1) * step;
    int32_t *parents = HOST_ARRAY(int32_t, nodes);
    float *keys = host_poisoned(nodes * key_bytes);
    float *queries = host_poisoned(nodes * query_bytes);
    for (int node = 0; node < nodes; node++) {
        parents[node] = node == 0 ? -1 : (node - 1) / step * step;
    }
    for (int row = 0; row < chain.plan.rows; row++) {
        memcpy((char *)keys + row * step * key_bytes, (const char *)chain.keys + row * key_bytes, key_bytes);
        memcpy((char *)queries + row * step * query_bytes, (const char *)chain.queries + row * query_bytes,
               query_bytes);
    }
    return (sequence){.plan = {chain.plan.prefix, nodes, .parents = parents}, chain.prefix, keys, queries};
}

/* Compares rows 0, step, 2 * step... of `actual` with the rows of `expected`. */
static void expect_path(const char *what, const float *actual, int step, const float *expected, int rows,
                        size_t width) {
    for (int row = 0; row < rows; row++) {
        expect_same_bits(format_text("%s, depth %d", what, row), actual + row * step * width, expected + row * width,
                         width);
    }
}

/* The `depth` rows after `prefix` tokens, in every company. The longest chain has up to `most_rows` rows. */
static void expect_invariant(const attention_setup *setup, int prefix, int depth, int most_rows) {
    name_case("%s, %d heads of %d, %d rows after %d", ts_dtype_name(setup->dtype), setup->shape.heads,
              setup->shape.key_width, depth, prefix);
    size_t width = out_width(&setup->shape);
    text source = {.setup = setup, .length = prefix + depth, .queried = ts_min(prefix + depth, most_rows)};
    source.keys = random_floats(source.length * cache_width(&setup->shape), 1);
    source.queries = random_floats(source.queried * query_width(&setup->shape), 1);

    sequence chain = piece_of(&source, prefix, depth);
    run_attention(setup, &chain, 1, false);

    const int alone[] = {0, depth / 2, depth - 1};
    for (int i = 0; i < COUNT_OF(alone); i++) {
        sequence single = among_siblings(setup, piece_of(&source, prefix + alone[i], 1), 0);
        run_attention(setup, &single, 1, i == 1);
        expect_same_bits(format_text("depth %d alone", alone[i]), single.out, chain.out + alone[i] * width, width);
    }

    sequence tree = among_siblings(setup, chain, 1);
    run_attention(setup, &tree, 1, false);
    expect_path("in a tree", tree.out, 2, chain.out, depth, width);

    int siblings = ts_min(most_rows / 4, TS_MAX_TREE_NODES) / depth;
    sequence batch[] = {among_siblings(setup, chain, siblings),
                        piece_of(&source, source.length - source.queried, source.queried)};
    run_attention(setup, batch, COUNT_OF(batch), true);
    expect_path("in a wide tree of a large batch", batch[0].out, siblings + 1, chain.out, depth, width);
    expect_path("ending a long chain", batch[1].out + (source.queried - depth) * width, 1, chain.out, depth, width);
    end_case();
}

static attention_setup causal_setup(ts_dtype dtype, ts_attention_shape shape) {
    return (attention_setup){.dtype = dtype, .shape = shape, .scale = 1.5F / sqrtf((float)shape.key_width)};
}

static void expect_invariant_around_edges(attention_setup setup, int most_rows) {
    static const int prefixes[] = {0, 1, 13, 29, 32, 45, 61, 64, 77, 128, 254, 269, 1037, 4093, 4109, 4621};
    for (int i = 0; i < COUNT_OF(prefixes); i++) {
        expect_invariant(&setup, prefixes[i], 6, most_rows);
    }
    expect_invariant(&setup, 60, ts_min(most_rows, 75), most_rows);  /* a path that is longer than a page */
    expect_invariant(&setup, 240, ts_min(most_rows, 40), most_rows); /* a deep one across the edge of a segment */
}

static void a_row_of_general_sizes_is_the_same_in_any_company(void **state) {
    (void)state;
    expect_invariant_around_edges(causal_setup(TS_F32, (ts_attention_shape){2, 1, 13, 9, 0}), 600);
    expect_invariant_around_edges(causal_setup(TS_BF16, (ts_attention_shape){3, 1, 24, 16, 0}), 80);
}

static void a_row_of_the_real_sizes_is_the_same_in_any_company(void **state) {
    (void)state;
    attention_setup setup = causal_setup(TS_BF16, (ts_attention_shape){9, 1, 576, 512, 0});
    expect_invariant(&setup, 61, 6, 24);
    if (on_gpu() && !on_portable_kernels()) {
        expect_invariant_around_edges(setup, 600);
        expect_invariant(&setup, 32765, 6, 64);
        setup.shape.heads = 64;
        expect_invariant(&setup, 125, 6, 100);
        expect_invariant(&setup, 4093, 6, 300);
        expect_invariant(&setup, 16396, 6, 100); /* too many partials for one pass */
        expect_invariant_around_edges(causal_setup(TS_BF16, (ts_attention_shape){8, 2, 128, 128, 128}), 200);
        expect_invariant_around_edges(causal_setup(TS_BF16, (ts_attention_shape){12, 2, 256, 256, 256}), 200);
    }
}

/* A long chain folds its splits as it goes, and a tree leaves that to the combine kernel. */
static void a_row_of_a_long_prompt_is_the_same_as_decoded(void **state) {
    (void)state;
    if (!on_gpu() || on_portable_kernels()) {
        skip();
    }
    static const int prefixes[] = {600, 1037, 4109, 16396, 33000};
    attention_setup qwen3 = causal_setup(TS_BF16, (ts_attention_shape){32, 2, 128, 128, 128});
    attention_setup narrow_heads = causal_setup(TS_BF16, (ts_attention_shape){27, 3, 64, 64, 64});
    for (int i = 0; i < COUNT_OF(prefixes); i++) {
        expect_invariant(&qwen3, prefixes[i], 6, 700);
        expect_invariant(&narrow_heads, prefixes[i], 40, 700);
    }
    qwen3.window = 300;
    expect_invariant(&qwen3, 4109, 6, 700);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(attention_matches_the_reference),
        HARNESS_TEST(a_row_of_general_sizes_is_the_same_in_any_company),
        HARNESS_TEST(a_row_of_a_long_prompt_is_the_same_as_decoded),
        HARNESS_TEST(a_row_of_the_real_sizes_is_the_same_in_any_company),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
