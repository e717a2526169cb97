// BF16 attention on tensor cores: absorbed MLA for the target, and grouped-query heads for the drafter.
//
// A query is one head of one row. A team of four warps takes 16 queries of one sequence: each warp scores a quarter of
// the key's width, all four add the quarters in order, and each then sums a quarter of the value's width.
//
// Tiles of the committed prefix are read once for all the block's queries. A tree's last tiles are gathered again for
// each node, with its ancestors at their positions, so a node meets exactly the tiles that plain decoding would.
#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/segments.cuh"
#include "kernels/cuda/tensor_cores.cuh"
#include "kernels/visibility.h"

namespace ts_cuda {
namespace {

constexpr int TEAM_QUERIES = 16;
constexpr int TEAM_WARPS = 4;
constexpr int TEAM_THREADS = TEAM_WARPS * WARP;
constexpr int KEY_OCTETS = TILE_KEYS / 8;
constexpr int EVERY_NODE = -1;

template <int KEY_WIDTH, int VALUE_WIDTH, int VALUE_START> struct head_sizes {
    static constexpr int KEY = KEY_WIDTH, VALUE = VALUE_WIDTH, VALUE_OFFSET = VALUE_START;
    static constexpr int CACHED = KEY > VALUE_OFFSET + VALUE ? KEY : VALUE_OFFSET + VALUE;
    // Sixteen bytes of padding put the eight rows of an ldmatrix into different banks.
    using tile = uint16_t[TILE_KEYS][CACHED + 8];

    static bool match(const ts_attention_shape &shape) {
        return shape.key_width == KEY && shape.value_width == VALUE && shape.value_offset == VALUE_OFFSET;
    }
};

struct tiled_attention : ts_attention_params {
    segment_parts parts;
};

template <typename Head, int TEAMS> struct shared_memory {
    typename Head::tile tiles[2];
    float4 quarter_scores[TEAMS][TEAM_WARPS][KEY_OCTETS][WARP];
    ts_key_range node_keys[TEAMS * TEAM_QUERIES];
    int span;
};

__device__ bool overlaps(ts_key_range keys, int first_tile, int end_tile) {
    return keys.first < end_tile * TILE_KEYS && keys.end > first_tile * TILE_KEYS;
}

// One tile, for all of a block's nodes or gathered for one.
struct visit {
    int tile, node;
};

// A block's nodes, and the order in which it visits tiles for them. The same in all its threads.
struct itinerary {
    ts_span span;
    int first_row, nodes;
    const ts_key_range *node_keys;
    ts_key_range keys; // that any of the nodes sees
    int common_tiles;  // tiles before this one are the same for every node
    int end_tile;

    // The first visit at or after this node of this tile. Its tile is `end_tile` or later if there is none.
    __device__ visit seek(int tile, int node) const {
        if (tile < common_tiles) {
            return {tile, EVERY_NODE};
        }
        for (; tile < end_tile; tile++, node = 0) {
            for (; node < nodes; node++) {
                if (overlaps(node_keys[node], tile, tile + 1)) {
                    return {tile, node};
                }
            }
        }
        return {tile, 0};
    }

    __device__ visit after(visit now) const {
        return now.node == EVERY_NODE ? seek(now.tile + 1, 0) : seek(now.tile, now.node + 1);
    }
};

// Keys that the visit does not see become zeros, whatever the cache holds there.
template <typename Head, int TEAMS>
__device__ void start_tile(const tiled_attention &job, const itinerary &route, visit next, typename Head::tile &tile) {
    // Eight threads to a key read whole 128-byte lines, and write to all the banks at once.
    constexpr int KEY_THREADS = 8;
    constexpr int KEYS_AT_ONCE = TEAMS * TEAM_THREADS / KEY_THREADS;
    constexpr int PASSES = TILE_KEYS / KEYS_AT_ONCE;
    static_assert(Head::CACHED % (8 * KEY_THREADS) == 0);
    const ts_key_range keys = next.node == EVERY_NODE ? route.keys : route.node_keys[next.node];
    int slots[PASSES]; // -1 if not seen
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        const int position = next.tile * TILE_KEYS + pass * KEYS_AT_ONCE + threadIdx.x / KEY_THREADS;
        slots[pass] = position >= keys.first && position < keys.end
                          ? ts_key_slot(&job.batch, &route.span, route.first_row + ts_max(next.node, 0), position)
                          : -1;
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        const int first_column = threadIdx.x % KEY_THREADS * 8;
        uint16_t *to = &tile[pass * KEYS_AT_ONCE + threadIdx.x / KEY_THREADS][first_column];
        const uint16_t *from = static_cast<const uint16_t *>(job.cache.data) +
                               size_t(ts_max(slots[pass], 0)) * job.cache.stride + blockIdx.z * Head::CACHED +
                               first_column;
#pragma unroll
        for (int column = 0; column < Head::CACHED; column += 8 * KEY_THREADS) {
            start_copy(to + column, from + column, slots[pass] >= 0);
        }
    }
}

// One of a thread's two queries: rows g and g + 8 of its team's fragments.
struct query {
    int node;          // within the block
    ts_key_range keys; // empty if the team has fewer queries than this
    size_t first_part;
    softmax_state segment; // its total covers this thread's columns only
    softmax_state before;  // of the earlier segments, where one block takes them all

    __device__ bool takes_part(visit now) const {
        return (now.node == EVERY_NODE || now.node == node) && overlaps(keys, now.tile, now.tile + 1);
    }

    // Turns this thread's scores into weights, and returns the factor for what has been summed so far.
    __device__ float weigh(float (&scores)[2 * KEY_OCTETS], visit now, float scale) {
        const bool active = takes_part(now);
        float highest = segment.highest;
#pragma unroll
        for (int i = 0; i < 2 * KEY_OCTETS; i++) {
            int position = now.tile * TILE_KEYS + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
            scores[i] = position >= keys.first && position < keys.end ? scores[i] * scale : -INFINITY;
            highest = fmaxf(highest, scores[i]);
        }
        highest = reduce_lanes(highest, higher{}, 4);
        const float decay = power_of_two(segment.highest - highest);
        float total = segment.total * decay;
#pragma unroll
        for (int i = 0; i < 2 * KEY_OCTETS; i++) {
            scores[i] = power_of_two(scores[i] - highest);
            total += scores[i];
        }
        segment = active ? softmax_state{highest, total} : segment;
        return decay;
    }
};

// One warp's quarter of its team's work.
template <typename Head> struct quarter {
    static constexpr int KEY_STEPS = Head::KEY / TEAM_WARPS / 16;
    static constexpr int VALUE_OCTETS = Head::VALUE / TEAM_WARPS / 8;
    query queries[2];
    uint4 query_fragments[KEY_STEPS];
    float4 sums[VALUE_OCTETS];

    __device__ static int warp() {
        return threadIdx.x / WARP % TEAM_WARPS;
    }

    // `first_query` counts from the span's start, as does `first_node`.
    __device__ quarter(const tiled_attention &job, const itinerary &route, int first_query, int first_node) {
        const int heads_per_kv = job.shape.heads / job.shape.kv_heads;
        const uint32_t *pairs[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int index = first_query + threadIdx.x / TEAM_THREADS * TEAM_QUERIES + threadIdx.x % WARP / 4 + 8 * i;
            const int node = ts_min(index / heads_per_kv - first_node, route.nodes - 1);
            const int head = blockIdx.z * heads_per_kv + index % heads_per_kv;
            const size_t row = route.first_row + node;
            queries[i].node = node;
            queries[i].keys = index < route.span.rows * heads_per_kv ? route.node_keys[node] : ts_key_range{0, 0};
            queries[i].first_part = (row * job.shape.heads + head) * job.parts.per_head;
            queries[i].before = {};
            size_t column = head * Head::KEY + warp() * KEY_STEPS * 16;
            pairs[i] = static_cast<const uint32_t *>(job.query.data) + (row * job.query.stride + column) / 2;
        }
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            const int pair = step * 8 + threadIdx.x % 4;
            query_fragments[step] = {pairs[0][pair], pairs[1][pair], pairs[0][pair + 4], pairs[1][pair + 4]};
        }
        start_segment();
    }

    __device__ void start_segment() {
        queries[0].segment = queries[1].segment = {-INFINITY, 0.0F};
#pragma unroll
        for (float4 &sum : sums) {
            sum = {};
        }
    }

    __device__ void score(const typename Head::tile &tile, float4 (&out)[KEY_OCTETS][WARP]) const {
        const int lane = threadIdx.x % WARP;
        float4 scores[KEY_OCTETS] = {};
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
#pragma unroll
            for (int octet = 0; octet < KEY_OCTETS; octet += 2) {
                uint4 keys = load_matrices(
                    &tile[(octet + lane / 16) * 8 + lane % 8][(warp() * KEY_STEPS + step) * 16 + lane / 8 % 2 * 8]);
                multiply_add(scores[octet], query_fragments[step], keys.x, keys.y);
                multiply_add(scores[octet + 1], query_fragments[step], keys.z, keys.w);
            }
        }
#pragma unroll
        for (int octet = 0; octet < KEY_OCTETS; octet++) {
            out[octet][lane] = scores[octet];
        }
    }

    // A query that takes no part keeps its sums by selection, not by zero weights: a sibling's NaN must not reach it.
    __device__ void absorb(const typename Head::tile &tile, const float4 (&quarters)[TEAM_WARPS][KEY_OCTETS][WARP],
                           visit now, float scale) {
        const int lane = threadIdx.x % WARP;
        float upper[2 * KEY_OCTETS];
        float lower[2 * KEY_OCTETS];
#pragma unroll
        for (int octet = 0; octet < KEY_OCTETS; octet++) {
            float4 whole = quarters[0][octet][lane] + quarters[1][octet][lane] + quarters[2][octet][lane] +
                           quarters[3][octet][lane];
            upper[2 * octet] = whole.x, upper[2 * octet + 1] = whole.y;
            lower[2 * octet] = whole.z, lower[2 * octet + 1] = whole.w;
        }
        const float upper_decay = queries[0].weigh(upper, now, scale);
        const float lower_decay = queries[1].weigh(lower, now, scale);
        const bool upper_active = queries[0].takes_part(now);
        const bool lower_active = queries[1].takes_part(now);
        uint4 weights[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int i = 4 * half;
            weights[half] = {pack_bf16(upper[i], upper[i + 1]), pack_bf16(lower[i], lower[i + 1]),
                             pack_bf16(upper[i + 2], upper[i + 3]), pack_bf16(lower[i + 2], lower[i + 3])};
        }
#pragma unroll
        for (int octet = 0; octet < VALUE_OCTETS; octet++) {
            uint4 values =
                load_matrices_transposed(&tile[lane][Head::VALUE_OFFSET + (warp() * VALUE_OCTETS + octet) * 8]);
            float4 &sum = sums[octet];
            float4 next = {sum.x * upper_decay, sum.y * upper_decay, sum.z * lower_decay, sum.w * lower_decay};
            multiply_add(next, weights[0], values.x, values.y);
            multiply_add(next, weights[1], values.z, values.w);
            sum = {upper_active ? next.x : sum.x, upper_active ? next.y : sum.y, lower_active ? next.z : sum.z,
                   lower_active ? next.w : sum.w};
        }
    }

    // Stores the segment as a part of its own, or folds it into the one part that this thread has written so far.
    __device__ void finish_segment(const segment_parts &parts, int segment) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            query &one = queries[i];
            const softmax_state state = {one.segment.highest, reduce_lanes(one.segment.total, add{}, 4)};
            if (!overlaps(one.keys, first_tile_of_segment(segment), first_tile_of_segment(segment + 1))) {
                continue;
            }
            const size_t part = one.first_part + (parts.per_head > 1 ? segment : 0);
            const bool is_first = parts.per_head > 1 || segment == segment_of_key(one.keys.first);
            const fold folded(one.before, state);
            one.before = is_first ? state : one.before;
            float2 *out = reinterpret_cast<float2 *>(parts.sums + part * Head::VALUE) + warp() * VALUE_OCTETS * 4 +
                          threadIdx.x % 4;
            float2 earlier[VALUE_OCTETS];
#pragma unroll
            for (int octet = 0; octet < VALUE_OCTETS; octet++) {
                earlier[octet] = is_first ? float2{} : out[4 * octet];
            }
#pragma unroll
            for (int octet = 0; octet < VALUE_OCTETS; octet++) {
                float2 sum = i == 0 ? float2{sums[octet].x, sums[octet].y} : float2{sums[octet].z, sums[octet].w};
                out[4 * octet] =
                    is_first ? sum : float2{folded(earlier[octet].x, sum.x), folded(earlier[octet].y, sum.y)};
            }
            if (warp() == 0 && threadIdx.x % 4 == 0) {
                parts.states[part] = one.before;
            }
        }
        start_segment();
    }
};

// Block x serves the span with the greatest first_block at or under x. One spare block a span keeps that a closed form.
__device__ int first_block(const ts_span &span, int index, int heads_per_kv, int block_queries) {
    return span.first_row * heads_per_kv / block_queries + index;
}

// The index of this block's span, or -1.
__device__ int find_span(const ts_batch &batch, int heads_per_kv, int block_queries, int &shared_index) {
    bool found = false;
    for (int index = threadIdx.x; index < batch.span_count; index += blockDim.x) {
        const ts_span &span = batch.spans[index];
        int block = blockIdx.x - first_block(span, index, heads_per_kv, block_queries);
        if (block >= 0 && block * block_queries < span.rows * heads_per_kv) {
            shared_index = index;
            found = true;
        }
    }
    return __syncthreads_or(found) ? shared_index : -1;
}

// Returns the first visit.
__device__ visit plan_visits(const tiled_attention &job, itinerary &route, ts_key_range *node_keys) {
    const int lane = threadIdx.x % WARP;
    const int position = job.batch.rows[route.first_row + ts_min(lane, route.nodes - 1)].position;
    const ts_key_range keys = ts_visible_keys(&job, &route.span, position);
    if (threadIdx.x < route.nodes) {
        node_keys[threadIdx.x] = keys;
    }
    __syncthreads();
    route.node_keys = node_keys;
    route.keys = {__reduce_min_sync(ALL_LANES, keys.first), __reduce_max_sync(ALL_LANES, keys.end)};
    route.end_tile = ts_ceil_div(route.keys.end, TILE_KEYS);
    route.common_tiles = route.span.is_tree ? (route.span.prefix + 1) / TILE_KEYS : route.end_tile;
    int first_tile = route.keys.first / TILE_KEYS;
    if (job.parts.per_head > 1) {
        first_tile = ts_max(first_tile, first_tile_of_segment(blockIdx.y));
        route.end_tile = ts_min(route.end_tile, first_tile_of_segment(blockIdx.y + 1));
    }
    return route.seek(first_tile, 0);
}

// The grid's x picks the queries, y the segment if each has its own block, and z the KV head.
template <typename Head, int TEAMS>
__global__ void __launch_bounds__(TEAMS *TEAM_THREADS) attend_kernel(const __grid_constant__ tiled_attention job) {
    constexpr int BLOCK_QUERIES = TEAMS * TEAM_QUERIES;
    static_assert(BLOCK_QUERIES <= WARP, "plan_visits gives each node a lane");
    extern __shared__ uint4 dynamic_shared[];
    auto &shared = *reinterpret_cast<shared_memory<Head, TEAMS> *>(dynamic_shared);
    const int heads_per_kv = job.shape.heads / job.shape.kv_heads;
    const int span_index = find_span(job.batch, heads_per_kv, BLOCK_QUERIES, shared.span);
    if (span_index < 0) {
        return;
    }
    itinerary route;
    route.span = job.batch.spans[span_index];
    const int first_query =
        (blockIdx.x - first_block(route.span, span_index, heads_per_kv, BLOCK_QUERIES)) * BLOCK_QUERIES;
    const int first_node = first_query / heads_per_kv;
    route.first_row = route.span.first_row + first_node;
    route.nodes = ts_min(ts_ceil_div(first_query + BLOCK_QUERIES, heads_per_kv), route.span.rows) - first_node;
    visit now = plan_visits(job, route, shared.node_keys);
    if (now.tile >= route.end_tile) {
        return;
    }
    start_tile<Head, TEAMS>(job, route, now, shared.tiles[0]);

    quarter<Head> mine(job, route, first_query, first_node);
    auto &quarters = shared.quarter_scores[threadIdx.x / TEAM_THREADS];
    const float scale = job.scale * float(M_LOG2E);
    for (int buffer = 0; now.tile < route.end_tile; buffer ^= 1) {
        const visit next = route.after(now);
        finish_copies();
        __syncthreads(); // this tile has landed, and every warp is done with the other one and with the last scores
        if (next.tile < route.end_tile) {
            start_tile<Head, TEAMS>(job, route, next, shared.tiles[buffer ^ 1]);
        }
        const bool has_work = __any_sync(ALL_LANES, mine.queries[0].takes_part(now) || mine.queries[1].takes_part(now));
        if (has_work) {
            mine.score(shared.tiles[buffer], quarters[mine.warp()]);
        }
        __syncthreads();
        if (has_work) {
            mine.absorb(shared.tiles[buffer], quarters, now, scale);
        }
        const int segment = segment_of_tile(now.tile);
        if (next.tile >= route.end_tile || segment_of_tile(next.tile) != segment) {
            mine.finish_segment(job.parts, segment);
        }
        now = next;
    }
}

constexpr int MERGE_THREADS = 128;

// Folds each head's parts in order and divides by the total. A thread takes four columns; the grid's x is the row.
__global__ void merge_kernel(const __grid_constant__ tiled_attention job) {
    const int width = job.shape.value_width;
    const int column = (blockIdx.y * MERGE_THREADS + threadIdx.x) * 4;
    const ts_row place = job.batch.rows[blockIdx.x];
    if (place.span < 0 || column >= job.shape.heads * width) {
        return;
    }
    const ts_key_range keys = ts_visible_keys(&job, &job.batch.spans[place.span], place.position);
    const int first = job.parts.per_head > 1 ? segment_of_key(keys.first) : 0;
    const int last = job.parts.per_head > 1 ? segment_of_key(keys.end - 1) : 0;
    const size_t first_part = (size_t(blockIdx.x) * job.shape.heads + column / width) * job.parts.per_head;
    const softmax_state *states = job.parts.states + first_part;
    const auto *sums = reinterpret_cast<const float4 *>(job.parts.sums + first_part * width + column % width);

    softmax_state state = states[first];
    float4 sum = sums[first * (width / 4)];
#pragma unroll 8
    for (int segment = first + 1; segment <= last; segment++) {
        const float4 part = sums[segment * (width / 4)];
        const fold folded(state, states[segment]);
        sum = {folded(sum.x, part.x), folded(sum.y, part.y), folded(sum.z, part.z), folded(sum.w, part.w)};
    }
    const float values[] = {sum.x, sum.y, sum.z, sum.w};
    for (int i = 0; i < 4; i++) {
        store(job.out, blockIdx.x, column + i, values[i] / state.total);
    }
}

int query_blocks(const ts_attention_params &params, int teams) {
    int heads_per_kv = params.shape.heads / params.shape.kv_heads;
    return params.batch.row_count * heads_per_kv / (teams * TEAM_QUERIES) + params.batch.span_count;
}

template <typename Head, int TEAMS> void launch_teams(ts_device *device, const tiled_attention &job) {
    dim3 grid(query_blocks(job, TEAMS), job.parts.per_head, job.shape.kv_heads);
    launch<attend_kernel<Head, TEAMS>, sizeof(shared_memory<Head, TEAMS>)>(device, grid, TEAMS * TEAM_THREADS, job);
}

template <typename Head> bool attend(ts_device *device, const ts_attention_params &params) {
    if (!Head::match(params.shape)) {
        return false;
    }
    const ts_batch &batch = params.batch;
    const int multiprocessors = gpu_of(device)->multiprocessors;
    const size_t heads = size_t(batch.row_count) * params.shape.heads;
    const size_t room = params.scratch_bytes / ts_attention_part_bytes(&params.shape);
    if (heads > room) {
        ts_device_fail(device, TS_INVALID, "attention over %d rows needs more scratch memory", batch.row_count);
        return true;
    }
    // Segments get blocks of their own when the queries alone would leave the GPU idle.
    const int segments = segment_of_key(batch.max_context - 1) + 1;
    const int blocks = query_blocks(params, 2) * params.shape.kv_heads;
    const int per_head = blocks < 2 * multiprocessors && heads * segments <= room ? segments : 1;
    auto *sums = static_cast<float *>(params.scratch);
    const tiled_attention job = {
        params, {sums, reinterpret_cast<softmax_state *>(sums + heads * per_head * Head::VALUE), per_head}};

    // Two teams share each tile, which halves the reading when there are queries and blocks enough for them.
    if (heads / params.shape.kv_heads > size_t(batch.span_count) * TEAM_QUERIES &&
        blocks * per_head >= multiprocessors) {
        launch_teams<Head, 2>(device, job);
    } else {
        launch_teams<Head, 1>(device, job);
    }
    dim3 merge_grid(batch.row_count, ts_ceil_div(params.shape.heads * Head::VALUE, 4 * MERGE_THREADS));
    launch<merge_kernel>(device, merge_grid, MERGE_THREADS, job);
    return true;
}

} // namespace

bool attend_on_tensor_cores(ts_device *device, const ts_attention_params *params) {
#define OR_ATTEND(key, value, offset) || attend<head_sizes<key, value, offset>>(device, *params)
    return !device->portable && params->cache.dtype == TS_BF16 && has_aligned_rows(params->cache) &&
           has_aligned_rows(params->query) && (false TS_TUNED_HEADS(OR_ATTEND));
}

} // namespace ts_cuda
