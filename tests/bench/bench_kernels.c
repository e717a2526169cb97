/* Times the tuned kernels on a GPU at Kimi K2.6's shapes, on random data. It checks nothing: tests/kernels does that.
 *
 * Each figure is the median over replays of a graph of back-to-back calls, whose inputs rotate over enough memory that
 * the L2 cache does not help. */
#include "kernels/arithmetic.h"
#include "kernels/clock.h"
#include "kernels/noise.h"
#include "kernels/ops.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    CALLS = 16,
    REPLAYS = 9,
    ROTATED_BYTES = 300 << 20,
    NOISE_VALUES = 1 << 25,
    HIDDEN = 7168,
    EXPERTS = 384,
    TOP_K = 8,
    MOST_ROWS = 512,
};

static const int ROW_COUNTS[] = {1, 8, 32, MOST_ROWS};
#define ROW_CASES ((int)(sizeof ROW_COUNTS / sizeof *ROW_COUNTS))

static ts_device *device;
static ts_arena *arena;   /* of the case in hand */
static uint16_t *noise;   /* NOISE_VALUES of BF16, in host memory */
static float *wide_noise; /* the same as floats */

static void require(ts_status status) {
    if (status != TS_OK) {
        fprintf(stderr, "bench_kernels: %s\n", ts_error_message());
        exit(1);
    }
}

static void next_case(void) {
    require(ts_device_sync(device));
    ts_arena_destroy(arena);
    require(ts_arena_create(device, &arena));
}

static void *upload(const void *host, size_t bytes) {
    void *memory = ts_arena_alloc(arena, bytes);
    ts_device_copy(device, memory, host, bytes);
    return memory;
}

static ts_view random_view(size_t rows, int width) {
    ts_view view = ts_arena_view(arena, TS_BF16, rows, width);
    for (size_t done = 0, count = rows * width; done < count; done += NOISE_VALUES) {
        size_t piece = count - done < NOISE_VALUES ? count - done : NOISE_VALUES;
        ts_device_copy(device, (uint16_t *)view.data + done, noise, piece * sizeof *noise);
    }
    return view;
}

static ts_matrix *random_matrix(ts_matrix_shape shape) {
    shape.stored = shape.activations = TS_BF16;
    ts_matrix *matrix = ts_matrix_create(arena, &shape);
    int rows = shape.gated ? 2 * shape.outputs : shape.outputs;
    int piece = NOISE_VALUES / shape.inputs;
    for (int member = 0; member < shape.count; member++) {
        for (int first = 0; first < rows; first += piece) {
            ts_matrix_write(device, matrix, member, first,
                            &(ts_matrix_rows){.values = noise,
                                              .value_stride = shape.int4 ? shape.inputs / 2 : shape.inputs * 2,
                                              .scales = noise,
                                              .scale_stride = (size_t)shape.inputs / TS_INT4_GROUP * 2,
                                              .dtype = TS_BF16,
                                              .rows = ts_min(piece, rows - first)});
        }
    }
    return matrix;
}

/* `enqueue` queues CALLS calls. `bytes` and `operations` are what one call must read and do. */
static void report(const char *name, int rows, void (*enqueue)(void *), void *context, double bytes,
                   double operations) {
    static long key;
    key++;
    double seconds[REPLAYS + 1] = {0}; /* kept sorted; the slowest is the replay that records the graph */
    for (int replay = 0; replay <= REPLAYS; replay++) {
        require(ts_device_sync(device));
        double start = ts_clock_seconds();
        ts_device_replay(device, &key, sizeof key, enqueue, context);
        require(ts_device_sync(device));
        double taken = (ts_clock_seconds() - start) / CALLS;
        int place = replay;
        for (; place > 0 && seconds[place - 1] > taken; place--) {
            seconds[place] = seconds[place - 1];
        }
        seconds[place] = taken;
    }
    double median = seconds[REPLAYS / 2];
    printf("%-36s %4d rows %9.1f us %6.2f TB/s %6.1f TFLOP/s\n", name, rows, median * 1e6, bytes / median / 1e12,
           operations / median / 1e12);
}

static int copies_of(double bytes) {
    return ts_min(CALLS, (int)(ROTATED_BYTES / bytes) + 1);
}

static void enqueue_dense(void *context) {
    for (int call = 0; call < CALLS; call++) {
        ts_op_matmul(device, (ts_matmul_params *)context + call);
    }
}

static void time_dense(int outputs, int inputs) {
    next_case();
    double weights = (double)outputs * inputs;
    int copies = copies_of(2 * weights);
    ts_matmul_params calls[CALLS];
    ts_view in = random_view(MOST_ROWS, inputs);
    ts_view out = ts_arena_view(arena, TS_BF16, MOST_ROWS, outputs);
    for (int call = 0; call < CALLS; call++) {
        calls[call] = (ts_matmul_params){.out = out, .in = in};
        calls[call].matrix = call < copies
                                 ? random_matrix((ts_matrix_shape){.count = 1, .outputs = outputs, .inputs = inputs})
                                 : calls[call - copies].matrix;
    }
    char name[64];
    snprintf(name, sizeof name, "dense %d x %d", outputs, inputs);
    for (int i = 0; i < ROW_CASES; i++) {
        for (int call = 0; call < CALLS; call++) {
            calls[call].rows = ROW_COUNTS[i];
        }
        report(name, ROW_COUNTS[i], enqueue_dense, calls, 2 * weights, 2 * weights * ROW_COUNTS[i]);
    }
}

typedef struct expert_case {
    ts_expert_matmul_params gate_up, down;
    ts_routing routings[CALLS];
} expert_case;

static void enqueue_experts(void *context) {
    expert_case *bench = context;
    for (int call = 0; call < CALLS; call++) {
        bench->gate_up.routing = bench->down.routing = bench->routings[call];
        ts_op_expert_matmul(device, &bench->gate_up);
        ts_op_expert_matmul(device, &bench->down);
    }
}

/* Routes on random logits, and returns how many experts that touches. */
static int route_randomly(ts_routing *routing, int rows, int call) {
    static int32_t picks[MOST_ROWS * TOP_K];
    size_t pick_bytes = (size_t)rows * TOP_K * sizeof *picks;
    *routing = (ts_routing){.rows = rows, .expert_count = EXPERTS, .top_k = TOP_K};
    routing->experts = ts_arena_alloc(arena, pick_bytes);
    routing->weights = ts_arena_alloc(arena, pick_bytes);
    routing->plan = ts_arena_alloc(arena, ts_routing_plan_bytes(rows, EXPERTS, TOP_K));
    size_t logits = (size_t)rows * EXPERTS;
    ts_op_route(device, &(ts_route_params){.routing = *routing,
                                           .logits = upload(wide_noise + call * logits, logits * sizeof(float)),
                                           .bias = ts_arena_alloc(arena, EXPERTS * sizeof(float)),
                                           .groups = 1,
                                           .kept_groups = 1});
    ts_device_copy(device, picks, routing->experts, pick_bytes);
    require(ts_device_sync(device));
    bool seen[EXPERTS] = {0};
    int touched = 0;
    for (int pick = 0; pick < rows * TOP_K; pick++) {
        touched += !seen[picks[pick]];
        seen[picks[pick]] = true;
    }
    return touched;
}

static void time_experts(int width) {
    next_case();
    expert_case bench = {.down.in_by_pick = true};
    bench.gate_up.in = random_view(MOST_ROWS, HIDDEN);
    bench.gate_up.out = bench.down.in = ts_arena_view(arena, TS_BF16, MOST_ROWS * TOP_K, width);
    bench.down.out = ts_arena_view(arena, TS_BF16, MOST_ROWS * TOP_K, HIDDEN);
    bench.gate_up.matrix = random_matrix(
        (ts_matrix_shape){.count = EXPERTS, .outputs = width, .inputs = HIDDEN, .gated = true, .int4 = true});
    bench.down.matrix =
        random_matrix((ts_matrix_shape){.count = EXPERTS, .outputs = HIDDEN, .inputs = width, .int4 = true});
    char name[64];
    snprintf(name, sizeof name, "INT4 experts of width %d", width);
    for (int i = 0; i < ROW_CASES; i++) {
        double touched = 0.0;
        for (int call = 0; call < CALLS; call++) {
            touched += (double)route_randomly(&bench.routings[call], ROW_COUNTS[i], call) / CALLS;
        }
        double weights = 3.0 * width * HIDDEN;
        report(name, ROW_COUNTS[i], enqueue_experts, &bench, touched * weights * 4.5 / 8,
               2 * weights * ROW_COUNTS[i] * TOP_K);
    }
}

static void enqueue_attention(void *context) {
    for (int call = 0; call < CALLS; call++) {
        ts_op_attention(device, (ts_attention_params *)context + call);
    }
}

/* One sequence. Up to 32 rows are a binary tree, and more are a piece of a prompt. */
static ts_batch batch_after(int prefix, int rows, int page_count) {
    int32_t *numbers = ts_arena_alloc_host(arena, (size_t)(page_count + rows) * sizeof *numbers);
    require(ts_device_sync(device));
    for (int i = 0; i < page_count + rows; i++) {
        numbers[i] = i < page_count ? page_count - 1 - i : (i - page_count + 1) / 2 - 1;
    }
    const int32_t *pages = upload(numbers, (size_t)(page_count + rows) * sizeof *numbers);
    ts_batch batch = {.row_count = rows, .span_count = 1, .max_context = prefix + rows, .pages = pages};
    batch.parents = pages + page_count;
    batch.spans = upload(&(ts_span){.rows = rows, .prefix = prefix, .is_tree = rows <= 32}, sizeof(ts_span));
    batch.rows = ts_arena_alloc(arena, rows * sizeof(ts_row));
    batch.mask = ts_arena_alloc(arena, (size_t)rows * TS_MASK_WORDS * sizeof(uint32_t));
    ts_op_layout(device, &batch);
    return batch;
}

static void time_attention(int heads, int prefix) {
    next_case();
    ts_attention_params params = {.shape = {heads, 1, 576, 512, 0}, .scale = 0.1F};
    int page_count = (prefix + MOST_ROWS) / TS_PAGE_TOKENS;
    size_t slots = (size_t)page_count * TS_PAGE_TOKENS;
    double bytes = 2.0 * prefix * params.shape.key_width;
    int copies = copies_of(bytes);
    ts_view caches = random_view(slots * copies, params.shape.key_width);
    params.query = random_view(MOST_ROWS, heads * params.shape.key_width);
    params.out = ts_arena_view(arena, TS_BF16, MOST_ROWS, heads * params.shape.value_width);
    params.scratch_bytes = ts_attention_scratch_bytes(device, &params.shape, MOST_ROWS);
    params.scratch = ts_arena_alloc(arena, params.scratch_bytes);
    char name[64];
    snprintf(name, sizeof name, "MLA, %d heads, prefix %d", heads, prefix);
    for (int i = 0; i < ROW_CASES; i++) {
        params.batch = batch_after(prefix, ROW_COUNTS[i], page_count);
        ts_attention_params calls[CALLS];
        for (int call = 0; call < CALLS; call++) {
            calls[call] = params;
            calls[call].cache = ts_view_from_row(caches, call % copies * slots);
        }
        report(name, ROW_COUNTS[i], enqueue_attention, calls, bytes,
               2.0 * ROW_COUNTS[i] * heads * prefix * (params.shape.key_width + params.shape.value_width));
    }
}

int main(void) {
    require(ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CUDA}, &device));
    printf("%s\n", ts_device_describe(device)->name);
    noise = malloc(NOISE_VALUES * sizeof *noise);
    wide_noise = malloc(NOISE_VALUES * sizeof *wide_noise);
    require(noise != NULL && wide_noise != NULL ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of host memory"));
    for (int i = 0; i < NOISE_VALUES; i++) {
        wide_noise[i] = (float)(ts_mix64(i) >> 40) * 0x1p-24F - 0.5F;
    }
    ts_convert(noise, TS_BF16, wide_noise, TS_F32, NOISE_VALUES);

    time_dense(2112, HIDDEN);
    time_dense(12288, 1536);
    time_dense(HIDDEN, 8192);
    time_dense(163840, HIDDEN);
    time_experts(256);
    time_experts(2048);
    for (int heads = 8; heads <= 64; heads *= 8) {
        time_attention(heads, 2048);
        time_attention(heads, 32768);
    }
    ts_arena_destroy(arena);
    ts_device_destroy(device);
    free(noise);
    free(wide_noise);
    return 0;
}
