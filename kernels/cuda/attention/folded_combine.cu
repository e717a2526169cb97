// The combine kernel after a pass that folded. With only one partial to read for each query, the near keys are most of
// the work. So a warp takes 16 queries of several rows, and rows of one chain share one copy of their keys. The
// arithmetic is quarter_warp's, with the four quarters in one warp.
#include "kernels/cuda/attention/combine.cuh"

namespace ts_cuda {
namespace {

constexpr int WARPS = 2;

// Of neighbouring rows. Each starts at most one key after the row before it.
template <typename Head> using key_window = panels<2 * NEAR_KEYS, Head::CACHED>;

template <typename Head> struct folded_warp {
    static constexpr int KEY_STEPS = Head::KEY / 16, OCTETS = Head::VALUE / 8, PACKS = OCTETS / Head::PACK_OCTETS;
    using window = key_window<Head>;

    const attention_pass &pass;
    window &keys;
    int kv_head;
    int upper_query; // the thread's, among the pass's of that KV head

    // The row of the thread's upper or lower query.
    __device__ int row_of(int half) const {
        return pass.first_row + (upper_query + 8 * half) / pass.heads_per_kv;
    }

    __device__ int head_of(int half) const {
        return (upper_query + 8 * half) % pass.heads_per_kv;
    }

    // The rows from `first` to before `end` are of one span, and one row only if that is a tree.
    struct row_run {
        const ts_span *span;
        int first, end;
        int position; // of the first
    };

    __device__ ts_key_range near_keys(const row_run &run, int row) const {
        const ts_key_range visible = ts_visible_keys(&pass, run.span, run.position + row - run.first);
        return {far_keys(visible).end, visible.end};
    }

    __device__ void start_window(const row_run &run) const {
        const ts_key_range all = {near_keys(run, run.first).first, near_keys(run, run.end - 1).end};
        const int count = near_keys(run, run.end - 1).first + NEAR_KEYS - all.first;
#pragma unroll 2
        for (int key = threadIdx.x % WARP / 8; key < count; key += WARP / 8) {
            const int slot = ts_key_slot(&pass.batch, run.span, run.first, ts_min(all.first + key, all.end - 1));
            keys.template start_row<Head::CACHED>(key, pass.key_at<Head>(slot, kv_head), all.first + key < all.end);
        }
    }

    // Scores all 16 queries against the 16 keys from `offset` on.
    __device__ void score(const uint4 (&queries)[KEY_STEPS], int offset, float4 (&scores)[2]) const {
        const int lane = threadIdx.x % WARP;
        float4 quarters[WARPGROUP_WARPS][2] = {};
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            const uint4 both = load_matrices(keys.address(offset + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
            mma(quarters[step % 4][0], queries[step], both.x, both.y);
            mma(quarters[step % 4][1], queries[step], both.z, both.w);
        }
#pragma unroll
        for (int i = 0; i < 2; i++) {
            scores[i] = (quarters[0][i] + quarters[1][i]) + (quarters[2][i] + quarters[3][i]);
        }
    }

    // Gives each query's scores of its own row's near keys.
    __device__ void score_run(const row_run &run, float4 (&scores)[2]) const {
        uint4 queries[KEY_STEPS];
        const uint32_t *from[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            from[half] = reinterpret_cast<const uint32_t *>(
                             pass.query_at<Head>(ts_min(row_of(half), run.end - 1), kv_head, head_of(half))) +
                         threadIdx.x % 4;
        }
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            queries[step] = {from[0][8 * step], from[1][8 * step], from[0][8 * step + 4], from[1][8 * step + 4]};
        }
        finish_copies();
        __syncwarp();
        for (int row = run.first; row < run.end; row++) {
            const ts_key_range near = near_keys(run, row);
            float4 all[2];
            score(queries, near.first - near_keys(run, run.first).first, all);
            hide_unseen<0>(all, {0, near.end - near.first});
            hide_unseen<1>(all, {0, near.end - near.first});
#pragma unroll
            for (int i = 0; i < 2; i++) {
                scores[i] = {row_of(0) == row ? all[i].x : scores[i].x, row_of(0) == row ? all[i].y : scores[i].y,
                             row_of(1) == row ? all[i].z : scores[i].z, row_of(1) == row ? all[i].w : scores[i].w};
            }
        }
    }

    // Each row's values meet weights of zero in the queries of the others.
    __device__ void add_values(const row_run &run, uint4 weights, float4 (&sums)[OCTETS]) const {
        const int lane = threadIdx.x % WARP;
        for (int row = run.first; row < run.end; row++) {
            const int offset = near_keys(run, row).first - near_keys(run, run.first).first;
            const bool upper = row_of(0) == row;
            const bool lower = row_of(1) == row;
            const uint4 own = {upper ? weights.x : 0, lower ? weights.y : 0, upper ? weights.z : 0,
                               lower ? weights.w : 0};
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet += 2) {
                const uint4 both = load_matrices_transposed(
                    keys.address(offset + lane % 16, Head::VALUE_OFFSET / 8 + octet + lane / 16));
                mma(sums[octet], own, both.x, both.y);
                mma(sums[octet + 1], own, both.z, both.w);
            }
        }
    }

    __device__ void finish(const row_run &run, int half, softmax_state near, const float4 (&sums)[OCTETS]) const {
        const int row = row_of(half);
        if (row < run.first || row >= run.end) {
            return;
        }
        const ts_key_range far = far_keys(ts_visible_keys(&pass, run.span, run.position + row - run.first));
        const int number = pass.query_number(kv_head, upper_query + 8 * half);
        combined_pairs<Head, Head::PACK_OCTETS> combined[PACKS];
        if (far.first < far.end) {
#pragma unroll
            for (int pack = 0; pack < PACKS; pack++) {
                combined[pack].template fold_partials<1>(
                    pass, number, pass.packs<Head>(0, number, pack * Head::PACK_OCTETS) + threadIdx.x % 4, {0, 1});
            }
        }
        const size_t start =
            size_t(row) * pass.out.stride + (kv_head * pass.heads_per_kv + head_of(half)) * Head::VALUE;
        uint32_t *out = static_cast<uint32_t *>(pass.out.data) + start / 2 + threadIdx.x % 4;
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
            float2 pairs[Head::PACK_OCTETS];
#pragma unroll
            for (int i = 0; i < Head::PACK_OCTETS; i++) {
                const float4 sum = sums[pack * Head::PACK_OCTETS + i];
                pairs[i] = half == 0 ? float2{sum.x, sum.y} : float2{sum.z, sum.w};
            }
            combined[pack].finish(near, pairs, out + pack * Head::PACK_OCTETS * 4);
        }
    }

    __device__ void combine(const row_run &run) const {
        start_window(run);
        float4 scores[2] = {};
        score_run(run, scores);
        running_softmax softmax;
        softmax.weigh(scores, pass.scale_in_bits);
        softmax.finish();
        float4 sums[OCTETS] = {};
        add_values(run, pack_weights(scores[0], scores[1]), sums);
        finish(run, 0, softmax.upper, sums);
        finish(run, 1, softmax.lower, sums);
        __syncwarp();
    }
};

// The grid's x counts groups of queries, and y is the KV head.
template <typename Head>
__global__ void __launch_bounds__(WARPS *WARP, 6)
    folded_combine_kernel(const __grid_constant__ attention_pass pass, const pdl_state pdl) {
    const int first_query = (blockIdx.x * WARPS + threadIdx.x / WARP) * FRAGMENT_QUERIES;
    const folded_warp<Head> mine = {pass, dynamic_shared<key_window<Head>[WARPS]>()[threadIdx.x / WARP],
                                    int(blockIdx.y), first_query + int(threadIdx.x % WARP / 4)};
    const int end_row =
        ts_min(pass.first_row + ts_ceil_div(first_query + FRAGMENT_QUERIES, pass.heads_per_kv), pass.end_row);
    pdl.wait();
    if ((threadIdx.x | blockIdx.x | blockIdx.y) == 0) {
        *pass.tasks_taken = 0;
    }
    for (int row = pass.first_row + first_query / pass.heads_per_kv, end; row < end_row; row = end) {
        const ts_row place = pass.batch.rows[row];
        end = row + 1;
        if (place.span >= 0) {
            const ts_span *span = &pass.batch.spans[place.span];
            end = span->is_tree ? end : ts_min(span->first_row + span->rows, end_row);
            mine.combine({span, row, end, place.position});
        }
    }
}

} // namespace

void combine_folded(ts_device *device, const attention_pass &pass) {
    with_head(pass.shape, [&]<typename Head>(Head) {
        if constexpr (!Head::IS_LATENT && !Head::IS_BROAD) {
            const dim3 grid(ts_ceil_div(pass.queries / pass.shape.kv_heads, WARPS * FRAGMENT_QUERIES),
                            pass.shape.kv_heads);
            launch<folded_combine_kernel<Head>, WARPS * sizeof(key_window<Head>)>(device, grid, WARPS * WARP, pass,
                                                                                  {pdl_trigger::at_start});
        }
    });
}

} // namespace ts_cuda
