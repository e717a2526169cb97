// The combine kernel of split-KV attention: it attends to each row's near keys, folds its partials in order, and joins
// the two.
#include "kernels/cuda/attention/attention_tile.cuh"
#include "kernels/cuda/attention/combine.cuh"

namespace ts_cuda {
namespace {

template <typename Head> struct combine_memory {
    typename quarter_warp<Head, NEAR_KEYS>::tile keys;
    panels<FRAGMENT_QUERIES, Head::KEY> queries;
    typename quarter_warp<Head, NEAR_KEYS>::quarter_scores quarters;
};

// What a kernel is built for. The fewer rows a pass has, the more blocks must share out their partials. In the deep
// kernel a thread folds only one pair of columns.
constexpr int USUAL = 0, HALVED = 1, DEEP = 2;

template <typename Head> __host__ __device__ constexpr int block_queries(int kind) {
    return kind == DEEP ? WARP / 4 / Head::PACK_OCTETS : kind == HALVED ? FRAGMENT_QUERIES / 2 : FRAGMENT_QUERIES;
}

// A warp's pack of columns, for some of a row's queries that share a KV head.
template <typename Head> struct pack_combiner {
    static constexpr int OCTETS = Head::PACK_OCTETS;

    const attention_pass &pass;
    int kv_head, first_octet;
    split_range splits;
    running_softmax near;
    float4 near_sums[OCTETS] = {};

    // `query` counts among those of the KV head. BATCH partials are read together.
    template <int BATCH, int PAIRS>
    __device__ void combine(int query, int thread, int octet, softmax_state state, const float2 (&sums)[PAIRS]) const {
        const int number = pass.query_number(kv_head, blockIdx.y * pass.heads_per_kv + query);
        const int column = (kv_head * pass.heads_per_kv + query) * Head::VALUE + (first_octet + octet) * 8;
        const size_t start = size_t(pass.first_row + blockIdx.y) * pass.out.stride + column;
        combined_pairs<Head, PAIRS> combined;
        combined.template fold_partials<BATCH>(pass, number,
                                               pass.packs<Head>(0, number, first_octet)[thread].pairs + octet, splits);
        combined.finish(state, sums, static_cast<uint32_t *>(pass.out.data) + start / 2 + thread);
    }

    // Each thread keeps the columns and queries that its fragments have.
    template <int HALVES> __device__ void combine_in_place(int first_query) const {
#pragma unroll 1
        for (int half = 0, query = first_query + threadIdx.x % WARP / 4; half < HALVES && query < pass.heads_per_kv;
             half++, query += 8) {
            float2 sums[OCTETS];
#pragma unroll
            for (int i = 0; i < OCTETS; i++) {
                sums[i] = half == 0 ? float2{near_sums[i].x, near_sums[i].y} : float2{near_sums[i].z, near_sums[i].w};
            }
            combine<8>(query, threadIdx.x % 4, 0, half == 0 ? near.upper : near.lower, sums);
        }
        __syncwarp();
    }

    // The fragments' first queries are spread over the whole warp.
    __device__ void combine_spread(int first_query) const {
        const int holder = threadIdx.x % WARP / OCTETS;
        const int octet = threadIdx.x % OCTETS;
        const auto fetch = [&](float value) { return __shfl_sync(ALL_LANES, value, holder); };
        float2 sums[1] = {};
#pragma unroll
        for (int i = 0; i < OCTETS; i++) {
            const float2 pair = {fetch(near_sums[i].x), fetch(near_sums[i].y)};
            sums[0] = i == octet ? pair : sums[0];
        }
        const softmax_state state = {fetch(near.upper.highest), fetch(near.upper.total)};
        if (first_query + holder / 4 < pass.heads_per_kv) {
            combine<24>(first_query + holder / 4, holder % 4, octet, state, sums);
        }
        __syncwarp();
    }
};

// A warp group for each row (y) and up to 16 of its queries (x). With few of those, z shares out the columns. It
// attends to the near keys before it begins: the kernel for the far keys has begun, so they and the queries are
// written.
template <typename Head, int KIND>
__global__ void __launch_bounds__(WARPGROUP_THREADS, KIND == DEEP ? 4 : 5)
    combine_kernel(const __grid_constant__ attention_pass pass, const pdl_state pdl) {
    constexpr int QUERIES = block_queries<Head>(KIND);
    pdl.start();
    auto &shared = dynamic_shared<combine_memory<Head>>();
    const int row = pass.first_row + blockIdx.y;
    const ts_row place = pass.batch.rows[row];
    const auto begin = [&] {
        pdl.wait();
        if ((threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
            *pass.tasks_taken = 0;
        }
    };
    if (place.span < 0) {
        begin();
        return;
    }
    const ts_span *span = &pass.batch.spans[place.span];
    const ts_key_range visible = ts_visible_keys(&pass, span, place.position);
    const ts_key_range far = far_keys(visible);
    const int kv_head = blockIdx.x % pass.shape.kv_heads;
    const int first_query = blockIdx.x / pass.shape.kv_heads * QUERIES;

    const int loaded = threadIdx.x / 8;
    const bool is_query = loaded < QUERIES && first_query + loaded < pass.heads_per_kv;
    const int slot = ts_key_slot(&pass.batch, span, row, ts_min(far.end + loaded, visible.end - 1));
    shared.queries.template start_row<Head::KEY>(
        loaded, pass.query_at<Head>(row, kv_head, is_query ? first_query + loaded : 0), is_query);
    shared.keys.template start_row<Head::CACHED>(loaded, pass.key_at<Head>(slot, kv_head),
                                                 far.end + loaded < visible.end);
    const split_range splits = {split_of_key(far.first), far.first < far.end ? split_of_key(far.end - 1) + 1 : 0};
    finish_copies();
    __syncthreads();
    quarter_warp<Head, NEAR_KEYS> mine(shared.queries, 0);
    const ts_key_range near = {0, visible.end - far.end};
    mine.weigh(shared.keys, shared.quarters, 1, near, near, pass.scale_in_bits);
    mine.softmax.finish();

    begin();
    for (int octet = blockIdx.z * Head::PACK_OCTETS; octet < Head::QUARTER_OCTETS;
         octet += gridDim.z * Head::PACK_OCTETS) {
        pack_combiner<Head> combiner = {pass, kv_head, mine.first_octet() + octet, splits, mine.softmax};
        mine.add_values(shared.keys, combiner.first_octet, combiner.near_sums);
        if constexpr (KIND == DEEP) {
            combiner.combine_spread(first_query);
        } else {
            combiner.template combine_in_place<QUERIES / 8>(first_query);
        }
    }
}

template <typename Head> constexpr unsigned QUARTER_PACKS = Head::QUARTER_OCTETS / Head::PACK_OCTETS;

template <typename Head> dim3 whole_rows(const attention_pass &pass, int kind) {
    return dim3(pass.shape.kv_heads * ts_ceil_div(pass.heads_per_kv, block_queries<Head>(kind)),
                pass.end_row - pass.first_row);
}

template <typename Head, int KIND> void launch_kernel(ts_device *device, const attention_pass &pass, unsigned enough) {
    dim3 grid = whole_rows<Head>(pass, KIND);
    while (grid.z < QUARTER_PACKS<Head> && (KIND == DEEP || grid.x * grid.y * grid.z <= enough)) {
        grid.z *= 2;
    }
    launch<combine_kernel<Head, KIND>, sizeof(combine_memory<Head>)>(device, grid, WARPGROUP_THREADS, pass,
                                                                     {pdl_trigger::at_start});
}

} // namespace

void combine_attention(ts_device *device, const attention_pass &pass) {
    with_head(pass.shape, [&]<typename Head>(Head) {
        const auto most_blocks = [&](int kind) {
            const dim3 grid = whole_rows<Head>(pass, kind);
            return grid.x * grid.y * QUARTER_PACKS<Head>;
        };
        const unsigned multiprocessors = gpu_of(device)->multiprocessors;
        const bool is_long = pass.splits > 16;
        const unsigned enough = (is_long ? 8 : 2) * multiprocessors;
        if (is_long && most_blocks(DEEP) <= 5 * multiprocessors) {
            launch_kernel<Head, DEEP>(device, pass, enough);
        } else if (most_blocks(HALVED) <= enough * (is_long ? 2 : 1)) {
            launch_kernel<Head, HALVED>(device, pass, enough);
        } else {
            launch_kernel<Head, USUAL>(device, pass, enough);
        }
    });
}

} // namespace ts_cuda
