// Warp-specialised grouped-query attention over far keys, after FlashAttention-3. Each consumer warp holds 16 queries
// and their sums in registers, and all of them share the tiles of keys that the producer loads. On Hopper a warp
// group multiplies with wgmma, and elsewhere each warp does with mma.sync.
#include "kernels/cuda/attention/attention_producer.cuh"
#include "kernels/cuda/core/wgmma.cuh"

namespace ts_cuda {
namespace {

constexpr int WARPGROUP_QUERIES = WARPGROUP_WARPS * FRAGMENT_QUERIES;

// What a kernel is built for.
struct gqa_kind {
    int warpgroups; // of consumers
    int slots;
    bool uses_wgmma;
    int tile_keys = 64;

    __host__ __device__ constexpr int queries() const noexcept {
        return warpgroups * WARPGROUP_QUERIES;
    }

    __host__ __device__ constexpr int threads() const {
        return (warpgroups + 1) * WARPGROUP_THREADS;
    }

    // Such a kernel has the registers to fold.
    __host__ __device__ constexpr bool is_wide() const {
        return uses_wgmma && warpgroups == 2;
    }

    __host__ __device__ constexpr bool takes_broad_heads() const {
        return tile_keys == 32;
    }

    // A block for broad heads is alone on its multiprocessor, and all its threads have the most registers anyway.
    __host__ __device__ constexpr bool moves_registers() const {
        return uses_wgmma && !takes_broad_heads();
    }
};

// A kernel takes its kind by index, as nvcc cannot launch one whose template argument is a struct.
constexpr int NARROW = 0, WIDE = 1, PORTABLE = 2, BROAD = 3, PORTABLE_BROAD = 4;
constexpr gqa_kind GQA_KINDS[] = {{1, 3, true}, {2, 6, true}, {2, 3, false}, {1, 6, true, 32}, {1, 3, false, 32}};

template <typename Head, gqa_kind KIND> struct gqa_memory {
    using ring_type = far_ring<Head, KIND.queries(), KIND.tile_keys, KIND.slots>;
    ring_type ring;
    typename ring_type::tile slots[KIND.slots];
};

// A warp's 16 queries, through one task.
template <typename Head, gqa_kind KIND> struct gqa_consumer {
    using memory = gqa_memory<Head, KIND>;
    using tile = typename memory::ring_type::tile;
    static constexpr int TILE_KEYS = KIND.tile_keys;
    static constexpr int KEY_STEPS = Head::KEY / 16, KEY_OCTETS = TILE_KEYS / 8, OCTETS = Head::VALUE / 8;

    const attention_pass &pass;
    memory &shared;
    ring_cursor &at;
    const typename memory::ring_type::task_type &task;

    uint4 queries[KEY_STEPS];
    float4 scores[KEY_OCTETS];
    uint4 weights[TILE_KEYS / 16];
    float4 sums[OCTETS] = {}; // of the split in hand
    running_softmax softmax;
    float4 folded[OCTETS] = {}; // of the splits before it, if the pass folds
    running_softmax folded_softmax;

    __device__ static int upper_query() {
        return threadIdx.x / WARP * FRAGMENT_QUERIES + threadIdx.x % WARP / 4;
    }

    __device__ static uint32_t swizzled(uint32_t address, int step) {
        return (address ^ step % 4 * 32) + step / 4 * tile::PANEL_BYTES;
    }

    __device__ void take_queries() {
        constexpr int TILE_THREADS = TILE_KEYS / FRAGMENT_QUERIES * WARP; // whose queries lie in the same panels
        const int first_octet = threadIdx.x / TILE_THREADS * (Head::KEY / 8) + threadIdx.x % WARP / 16;
        const int row = threadIdx.x % TILE_THREADS / WARP * FRAGMENT_QUERIES + threadIdx.x % 16;
        const uint32_t from = shared.slots[at.slot].address(row, first_octet);
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            queries[step] = load_matrices(swizzled(from, step));
        }
        fence_for_async_path();
        shared.ring.emptied[at.slot].arrive_for_warp();
    }

    __device__ void await_next_tile() {
        at.advance(KIND.slots);
        shared.ring.filled[at.slot].await(at.parity);
        __syncwarp();
    }

    // With wgmma, this and start_adding only queue their work.
    __device__ void start_scoring(int slot) {
        const tile &keys = shared.slots[slot];
        if constexpr (KIND.uses_wgmma) {
            const uint64_t operand = describe_operand(shared_address(&keys));
            wgmma_fence();
            wgmma_first(scores, queries[0], operand);
#pragma unroll
            for (int step = 1; step < KEY_STEPS; step++) {
                wgmma(scores, queries[step], operand + tile::step_offset(step) / 16);
            }
            wgmma_commit();
        } else {
            const int lane = threadIdx.x % WARP;
            const uint32_t address = keys.address(lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
            for (int i = 0; i < KEY_STEPS * KEY_OCTETS; i += 2) {
                const int step = i / KEY_OCTETS;
                const int octet = i % KEY_OCTETS;
                const uint4 both = load_matrices(swizzled(address, step) + octet * 8 * 128);
                if (step == 0) {
                    scores[octet] = scores[octet + 1] = {};
                }
                mma(scores[octet], queries[step], both.x, both.y);
                mma(scores[octet + 1], queries[step], both.z, both.w);
            }
        }
    }

    __device__ void start_adding(int slot) {
        const tile &keys = shared.slots[slot];
        if constexpr (KIND.uses_wgmma) {
            const uint64_t operand =
                describe_operand(shared_address(&keys) + tile::step_offset(Head::VALUE_OFFSET / 16), tile::PANEL_BYTES);
            wgmma_fence();
#pragma unroll
            for (int step = 0; step < TILE_KEYS / 16; step++) {
                wgmma<true>(sums, weights[step], operand + step * 128);
            }
            wgmma_commit();
        } else {
            const uint32_t address = keys.address(threadIdx.x % 16, Head::VALUE_OFFSET / 8 + threadIdx.x % WARP / 16);
#pragma unroll
            for (int i = 0; i < TILE_KEYS / 16 * OCTETS; i += 2) {
                const int step = i / OCTETS;
                const int octet = i % OCTETS;
                const uint4 both = load_matrices_transposed(swizzled(address, octet / 2) + step * 16 * 128);
                mma(sums[octet], weights[step], both.x, both.y);
                mma(sums[octet + 1], weights[step], both.z, both.w);
            }
        }
    }

    // Waits for the scores, which UNFINISHED later groups of wgmma may follow.
    template <int UNFINISHED> __device__ void finish_scoring(int index) {
        const ts_key_range upper = task.seen_in(index, upper_query());
        const ts_key_range lower = task.seen_in(index, upper_query() + 8);
        if constexpr (KIND.uses_wgmma) {
            wgmma_wait<UNFINISHED>();
            pin(scores);
        }
        hide_unseen<0>(scores, upper);
        hide_unseen<1>(scores, lower);
    }

    __device__ void finish_adding() {
        if constexpr (KIND.uses_wgmma) {
            wgmma_wait();
            pin(sums);
            pin(weights);
        }
    }

    // The scores have become weights by now.
    __device__ void prepare_adding(float2 decay) {
        decay_sums(sums, decay);
#pragma unroll
        for (int step = 0; step < TILE_KEYS / 16; step++) {
            weights[step] = pack_weights(scores[2 * step], scores[2 * step + 1]);
        }
        if constexpr (KIND.uses_wgmma) {
            pin(sums);
            pin(weights);
        }
    }

    // Stores or folds the split that ends with tile `index`, and leaves the sums zero.
    __device__ void end_split(int index, running_softmax finished) {
        finished.finish();
        if constexpr (!KIND.is_wide()) {
            const partial_place place = task.place_of(index, upper_query());
            pass.store_states(place, finished);
            pass.move_sums<Head>(place, 0, sums);
            return;
        }
        const float2 upper = folded_softmax.upper.absorb(finished.upper);
        const float2 lower = folded_softmax.lower.absorb(finished.lower);
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            fold_pair(folded[octet].x, folded[octet].y, pack_bf16(sums[octet].x, sums[octet].y), upper);
            fold_pair(folded[octet].z, folded[octet].w, pack_bf16(sums[octet].z, sums[octet].w), lower);
            sums[octet] = {};
        }
    }

    // The index after the last tile of the split that holds tile `index`.
    __device__ int end_of_tiles_split(int index) const {
        return (end_of_split(task.first_key + index * TILE_KEYS) - task.first_key) / TILE_KEYS;
    }

    __device__ void run_in_turn(int tiles) {
        for (int index = 0, split_end = end_of_tiles_split(0); index < tiles; index++) {
            await_next_tile();
            start_scoring(at.slot);
            finish_scoring<0>(index);
            prepare_adding(softmax.weigh(scores, pass.scale_in_bits));
            start_adding(at.slot);
            finish_adding();
            if (index + 1 == split_end || index + 1 == tiles) {
                end_split(index, softmax);
                softmax = {};
                split_end = end_of_tiles_split(index + 1);
            }
            shared.ring.emptied[at.slot].arrive_for_warp(); // which also gives up the record, after the last tile
        }
    }

    // The values of each tile are added during the softmax of the next. wgmma must not take run_in_turn: with heads of
    // 64, CUDA 13.0's ptxas then puts the weights in the registers of the queries.
    __device__ void run_overlapped(int tiles) {
        await_next_tile();
        start_scoring(at.slot);
        finish_scoring<0>(0);
        prepare_adding(softmax.weigh(scores, pass.scale_in_bits));
        for (int index = 1, split_end = end_of_tiles_split(0); index < tiles; index++) {
            const int previous = at.slot;
            await_next_tile();
            start_scoring(at.slot);
            start_adding(previous);
            finish_scoring<1>(index);
            const running_softmax before = softmax;
            if (index == split_end) {
                softmax = {};
            }
            const float2 decay = softmax.weigh(scores, pass.scale_in_bits);
            pin(scores);
            finish_adding();
            shared.ring.emptied[previous].arrive_for_warp();
            if (index == split_end) {
                end_split(index - 1, before);
                split_end = end_of_tiles_split(index);
            }
            prepare_adding(decay);
        }
        start_adding(at.slot);
        finish_adding();
        end_split(tiles - 1, softmax);
        if constexpr (KIND.is_wide()) {
            partial_place place = task.place_of(0, upper_query());
            place.split = 0;
            pass.store_states(place, folded_softmax);
            pass.move_sums<Head>(place, 0, folded);
        }
        shared.ring.emptied[at.slot].arrive_for_warp();
    }

    __device__ void run() {
        constexpr int THREADS_TOGETHER = KIND.uses_wgmma ? WARPGROUP_THREADS : WARP;
        const int first_query = threadIdx.x / THREADS_TOGETHER * (THREADS_TOGETHER / WARP) * FRAGMENT_QUERIES;
        const int tiles = kept_uniform(task.tiles);
        const bool has_queries = kept_uniform(int{first_query < task.end_query}) != 0;
        take_queries();
        if (!has_queries) {
            for (int index = 0; index < tiles; index++) {
                await_next_tile();
                shared.ring.emptied[at.slot].arrive_for_warp();
            }
        } else if constexpr (KIND.uses_wgmma) {
            run_overlapped(tiles);
        } else {
            run_in_turn(tiles);
        }
    }
};

template <int INDEX> using pass_for = std::conditional_t<GQA_KINDS[INDEX].uses_wgmma, mapped_pass, attention_pass>;

template <typename Head, int INDEX>
__global__ void __launch_bounds__(GQA_KINDS[INDEX].threads(), INDEX == NARROW ? 2 : 1)
    gqa_kernel(const __grid_constant__ pass_for<INDEX> pass, const pdl_state pdl) {
    constexpr gqa_kind KIND = GQA_KINDS[INDEX];
    if constexpr (HAS_WGMMA || !KIND.uses_wgmma) {
        auto &shared = dynamic_shared<gqa_memory<Head, KIND>>();
        auto &ring = shared.ring;
        if constexpr (KIND.uses_wgmma) {
            if (threadIdx.x == 0) {
                prefetch_map(pass.pages);
            }
        }
        ring.prepare(pass, KIND.warpgroups * WARPGROUP_WARPS);
        if (kept_uniform(threadIdx.x / WARPGROUP_THREADS) == KIND.warpgroups) {
            if constexpr (KIND.moves_registers()) {
                give_up_registers<KIND.is_wide() ? 40 : 48>();
            }
            ring.produce(pass, shared.slots, pdl);
        } else {
            if constexpr (KIND.moves_registers()) {
                take_registers<KIND.is_wide() ? 232 : 208>();
            }
            pdl.wait();
            ring_cursor at;
            for (int record = 0;; record = ring.record_after(record), at.advance(KIND.slots)) {
                ring.filled[at.slot].await(at.parity);
                __syncwarp();
                if (kept_uniform(ring.tasks[record].tiles) == 0) {
                    return;
                }
                gqa_consumer<Head, KIND>{pass, shared, at, ring.tasks[record]}.run();
            }
        }
    }
}

template <int INDEX> void launch_kernel(ts_device *device, const attention_pass &pass, int blocks) {
    with_head(pass.shape, [&]<typename Head>(Head) {
        if constexpr (!Head::IS_LATENT && Head::IS_BROAD == GQA_KINDS[INDEX].takes_broad_heads()) {
            constexpr gqa_kind KIND = GQA_KINDS[INDEX];
            using memory = gqa_memory<Head, KIND>;
            pass_for<INDEX> own = {pass};
            if constexpr (KIND.uses_wgmma) {
                if (!own.map_cache(device, KIND.tile_keys)) {
                    return;
                }
            }
            launch<gqa_kernel<Head, INDEX>, KIND.uses_wgmma ? 0 : sizeof(memory), sizeof(memory)>(device, blocks,
                                                                                                  KIND.threads(), own);
        }
    });
}

} // namespace

const far_kernel NARROW_GQA_WITH_WGMMA = {GQA_KINDS[NARROW].queries(), 2, launch_kernel<NARROW>};
const far_kernel WIDE_GQA_WITH_WGMMA = {GQA_KINDS[WIDE].queries(), 1, launch_kernel<WIDE>};
const far_kernel GQA_WITH_MMA = {GQA_KINDS[PORTABLE].queries(), 1, launch_kernel<PORTABLE>};
const far_kernel BROAD_GQA_WITH_WGMMA = {GQA_KINDS[BROAD].queries(), 1, launch_kernel<BROAD>};
const far_kernel BROAD_GQA_WITH_MMA = {GQA_KINDS[PORTABLE_BROAD].queries(), 1, launch_kernel<PORTABLE_BROAD>};

} // namespace ts_cuda
