// The combine kernel of split-KV attention: it attends to each row's near keys, and then adds its partials in order.
#include "kernels/cuda/attention/attention_tile.cuh"

namespace ts_cuda {
namespace {

template <typename Head> struct combine_memory {
    typename quarter_warp<Head, NEAR_KEYS>::tile keys;
    panels<FRAGMENT_QUERIES, Head::KEY> queries;
    typename quarter_warp<Head, NEAR_KEYS>::quarter_scores quarters;
};

// One query's sums for a pack of columns, as the near keys left them.
template <typename Head> struct combined_pack {
    softmax_state state;
    float2 sums[Head::PACK_OCTETS];

    // Partials are read BATCH at a time, so that their loads overlap.
    __device__ void add_partials(const attention_pass &pass, int query, int first_split, int end_split,
                                 int first_octet) {
        constexpr int BATCH = 8;
        for (int split = first_split; split < end_split; split += BATCH) {
            softmax_state states[BATCH];
            typename Head::pack packs[BATCH] = {};
            float highest = -INFINITY;
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                if (split + i < end_split) {
                    states[i] = pass.states[(split + i) * pass.queries + query];
                    packs[i] = pass.packs<Head>(split + i, query, first_octet)->load_for_last_time();
                }
                highest = fmaxf(highest, states[i].highest);
            }
            const float decay = state.raise(highest, 0.0F);
#pragma unroll
            for (float2 &sum : sums) {
                sum = {sum.x * decay, sum.y * decay};
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                add_partial(states[i], packs[i]);
            }
        }
    }

    __device__ void add_partial(softmax_state partial, const typename Head::pack &pack) {
        const float weight = power_of_two(partial.highest - state.reference());
        state.total = fmaf(partial.total, weight, state.total);
#pragma unroll
        for (int i = 0; i < Head::PACK_OCTETS; i++) {
            sums[i] = {fmaf(__uint_as_float(pack.pairs[i] << 16), weight, sums[i].x),
                       fmaf(__uint_as_float(pack.pairs[i] & 0xffff0000U), weight, sums[i].y)};
        }
    }

    __device__ void store(uint32_t *pairs) const {
        const float inverse = 1.0F / state.total;
#pragma unroll
        for (int i = 0; i < Head::PACK_OCTETS; i++) {
            pairs[4 * i + threadIdx.x % 4] = pack_bf16(sums[i].x * inverse, sums[i].y * inverse);
        }
    }
};

// A warp group for each row (y) and up to 16 of its queries (x). With few of those, z shares out the columns. It
// attends to the near keys before it begins: the kernel for the far keys has begun, so they and the queries are
// written.
template <typename Head>
__global__ void __launch_bounds__(WARPGROUP_THREADS, 5)
    combine_kernel(const __grid_constant__ attention_pass pass, const pdl_state pdl) {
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
    const int first_query = blockIdx.x / pass.shape.kv_heads * FRAGMENT_QUERIES;

    const int loaded = threadIdx.x / 8;
    const bool is_query = first_query + loaded < pass.heads_per_kv;
    const int slot = ts_key_slot(&pass.batch, span, row, ts_min(far.end + loaded, visible.end - 1));
    shared.queries.template start_row<Head::KEY>(
        loaded, pass.query_at<Head>(row, kv_head, is_query ? first_query + loaded : 0), is_query);
    shared.keys.template start_row<Head::CACHED>(loaded, pass.key_at<Head>(slot, kv_head),
                                                 far.end + loaded < visible.end);
    const int first_split = split_of_key(far.first);
    const int end_split = far.first < far.end ? split_of_key(far.end - 1) + 1 : 0;
    finish_copies();
    __syncthreads();
    quarter_warp<Head, NEAR_KEYS> mine(shared.queries, 0);
    const ts_key_range near = {0, visible.end - far.end};
    mine.weigh(shared.keys, shared.quarters, 1, near, near, pass.scale_in_bits);
    mine.softmax.finish();

    begin();
    for (int octet = blockIdx.z * Head::PACK_OCTETS; octet < Head::QUARTER_OCTETS;
         octet += gridDim.z * Head::PACK_OCTETS) {
        const int first_octet = mine.first_octet() + octet;
        float4 sums[Head::PACK_OCTETS] = {};
        mine.add_values(shared.keys, first_octet, sums);
#pragma unroll 1
        for (int half = 0, query = first_query + threadIdx.x % WARP / 4; half < 2 && query < pass.heads_per_kv;
             half++, query += 8) {
            combined_pack<Head> combined = {half == 0 ? mine.softmax.upper : mine.softmax.lower};
#pragma unroll
            for (int i = 0; i < Head::PACK_OCTETS; i++) {
                combined.sums[i] = half == 0 ? float2{sums[i].x, sums[i].y} : float2{sums[i].z, sums[i].w};
            }
            combined.add_partials(pass, pass.query_number(kv_head, blockIdx.y * pass.heads_per_kv + query), first_split,
                                  end_split, first_octet);
            const int column = (kv_head * pass.heads_per_kv + query) * Head::VALUE + first_octet * 8;
            combined.store(static_cast<uint32_t *>(pass.out.data) + (size_t(row) * pass.out.stride + column) / 2);
        }
        __syncwarp();
    }
}

} // namespace

void combine_attention(ts_device *device, const attention_pass &pass) {
    with_head(pass.shape, [&]<typename Head>(Head) {
        dim3 grid(pass.shape.kv_heads * ts_ceil_div(pass.heads_per_kv, FRAGMENT_QUERIES),
                  pass.end_row - pass.first_row);
        while (grid.z < Head::QUARTER_OCTETS / Head::PACK_OCTETS &&
               grid.x * grid.y * grid.z <= 2U * gpu_of(device)->multiprocessors) {
            grid.z *= 2;
        }
        launch<combine_kernel<Head>, sizeof(combine_memory<Head>)>(device, grid, WARPGROUP_THREADS, pass,
                                                                   {pdl_trigger::at_start});
    });
}

} // namespace ts_cuda
