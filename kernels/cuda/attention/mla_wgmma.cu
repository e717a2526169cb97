// Warp-specialised MLA attention over far keys, with Hopper's wgmma and TMA. Of a block's three warpgroups, the scorer
// turns each tile into weights and adds a quarter of the weighted values' width, the adder adds the rest, and the third
// feeds the ring.
//
// The scorer keeps the queries' latent part in registers. That leaves shared memory for three tiles, so one is loaded
// while one is scored and one is added. A tile's weights take the place of its rotary keys, which are no longer needed.
#include "kernels/cuda/attention/attention_producer.cuh"
#include "kernels/cuda/core/wgmma.cuh"

namespace ts_cuda {
namespace {

constexpr int ROWS = 64; // queries in a task, and keys in a tile
constexpr int THREADS = 3 * WARPGROUP_THREADS;

struct hopper_memory {
    static constexpr int SLOTS = 3;
    using ring_type = far_ring<mla_head, ROWS, ROWS, SLOTS>;
    ring_type::tile slots[SLOTS];
    panels<ROWS, 64> rotary_queries;
    float2 decays[SLOTS][WARPGROUP_THREADS / 4]; // for what was summed before a slot's tile, by pair of queries
    mbarrier scored[SLOTS];                      // the scorer passes every slot on to the adder
    ring_type ring;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using key_tile = hopper_memory::ring_type::tile;
constexpr int PANEL_BYTES = key_tile::PANEL_BYTES;
constexpr int LATENT_STEPS = mla_head::VALUE / 16;
constexpr int ROTARY_OFFSET = mla_head::VALUE / 64 * PANEL_BYTES;
constexpr int SCORERS_BARRIER = 1;

__device__ int upper_query() {
    return threadIdx.x % WARPGROUP_THREADS / WARP * 16 + threadIdx.x % WARP / 4;
}

// This lane's address for the warp's 16 rows of a panel's first 16 columns. XOR with 32 * n gives the n-th 16.
template <typename Panels> __device__ uint32_t fragment_address(const Panels &tile) {
    return tile.address(threadIdx.x / WARP * 16 + threadIdx.x % 16, threadIdx.x % WARP / 16);
}

// A warpgroup's sums, over OCTETS octets of the value from FIRST on.
template <int FIRST, int OCTETS> struct value_sums {
    float4 sums[OCTETS] = {};

    __device__ void start_adding(hopper_memory &shared, int slot) {
        const uint32_t tile = shared_address(&shared.slots[slot]);
        pin(sums);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < ROWS / 16; step++) {
            const uint64_t weights = describe_operand(tile + ROTARY_OFFSET) + key_tile::step_offset(step) / 16;
            const uint64_t values = describe_operand(tile + FIRST / 8 * PANEL_BYTES, PANEL_BYTES) + step * 128;
            if constexpr (OCTETS == 16) {
                wgmma_transposed(sums, weights, values);
            } else {
                wgmma_transposed(sums, 0, weights, values);
                wgmma_transposed(sums, 24, weights, values + 3 * PANEL_BYTES / 16);
            }
        }
        wgmma_commit();
    }

    __device__ void finish_adding() {
        wgmma_wait();
        pin(sums);
    }
};

constexpr int SCORER_OCTETS = 16;

struct scorer {
    hopper_memory &shared;
    ring_cursor at;
    uint4 queries[LATENT_STEPS];
    running_softmax softmax;

    __device__ void take_queries() {
        const uint32_t from = fragment_address(shared.slots[at.slot]);
#pragma unroll
        for (int step = 0; step < 4; step++) {
            store_matrices(fragment_address(shared.rotary_queries) ^ step * 32,
                           load_matrices((from ^ step * 32) + ROTARY_OFFSET));
        }
#pragma unroll
        for (int step = 0; step < LATENT_STEPS; step++) {
            queries[step] = load_matrices((from ^ step % 4 * 32) + step / 4 * PANEL_BYTES);
        }
        fence_for_async_path();
        sync_named(SCORERS_BARRIER, WARPGROUP_THREADS);
    }

    // Queues the tile's products with the queries. Near their end it passes `previous` on, if that is not null: were
    // the adder to start sooner, it would only delay these, and the tensor cores would idle during the softmax.
    __device__ void start_scoring(float4 (&scores)[8], mbarrier *previous) {
        const uint64_t keys = describe_operand(shared_address(&shared.slots[at.slot]));
        const uint64_t rotary = describe_operand(shared_address(&shared.rotary_queries));
        wgmma_fence();
        wgmma_first(scores, queries[0], keys);
#pragma unroll
        for (int step = 1; step < LATENT_STEPS; step++) {
            wgmma(scores, queries[step], keys + (key_tile::step_offset(step) >> 4));
        }
#pragma unroll
        for (int step = 0; step < 4; step++) {
            if (step == 0 && previous != nullptr) {
                previous->arrive_if(threadIdx.x % WARP < WARP_ARRIVALS);
            }
            wgmma(scores, rotary + (key_tile::step_offset(step) >> 4),
                  keys + (key_tile::step_offset(LATENT_STEPS + step) >> 4));
        }
        wgmma_commit();
    }

    // Waits for the scores, which UNFINISHED later groups of products may follow, and stores the tile's weights.
    template <int UNFINISHED>
    __device__ float2 weigh(float4 (&scores)[8], const far_task<ROWS, ROWS> &task, int tile, float scale) {
        const ts_key_range upper = task.seen_in(tile, upper_query());
        const ts_key_range lower = task.seen_in(tile, upper_query() + 8);
        wgmma_wait<UNFINISHED>();
        pin(scores);
        hide_unseen<0>(scores, upper);
        hide_unseen<1>(scores, lower);
        const float2 decay = softmax.weigh(scores, scale);
        if (threadIdx.x % 4 == 0) {
            shared.decays[at.slot][threadIdx.x / 4] = decay;
        }
        sync_named(SCORERS_BARRIER, WARPGROUP_THREADS); // no warp still reads the rotary keys
#pragma unroll
        for (int step = 0; step < ROWS / 16; step++) {
            store_matrices((fragment_address(shared.slots[at.slot]) ^ step * 32) + ROTARY_OFFSET,
                           pack_weights(scores[2 * step], scores[2 * step + 1]));
        }
        fence_for_async_path();
        return decay;
    }

    // Also waits until all the warps have stored their weights.
    __device__ bool is_next_ready(bool is_in_task) const {
        ring_cursor next = at;
        next.advance(shared.SLOTS);
        const bool has_landed = shared.ring.filled[next.slot].has_ended(next.parity);
        return kept_uniform(int{sync_and_agree(SCORERS_BARRIER, WARPGROUP_THREADS, is_in_task && has_landed)}) != 0;
    }

    __device__ static void end_split(const attention_pass &pass, partial_place place, running_softmax finished,
                                     value_sums<0, SCORER_OCTETS> &values) {
        finished.finish();
        pass.store_states(place, finished);
        pass.move_sums<mla_head>(place, 0, values.sums);
    }

    // Takes `tile`, and then the tiles after it for as long as they have already landed. Those are scored before the
    // values of the one before are added, which therefore happens during their softmax. Returns the last tile taken,
    // whose slot is not yet emptied.
    __device__ int take_tiles(const attention_pass &pass, const far_task<ROWS, ROWS> &task, int tile,
                              value_sums<0, SCORER_OCTETS> &values) {
        float4 scores[8];
        at.advance(shared.SLOTS);
        shared.ring.filled[at.slot].await(at.parity);
        start_scoring(scores, nullptr);
        decay_sums(values.sums, weigh<0>(scores, task, tile, pass.scale_in_bits));
        while (is_next_ready(tile + 1 < task.tiles)) {
            const int previous = at.slot;
            const bool starts_split = tile == task.last_of_split(tile);
            const running_softmax before = softmax;
            tile++;
            at.advance(shared.SLOTS);
            start_scoring(scores, &shared.scored[previous]);
            values.start_adding(shared, previous);
            softmax = starts_split ? running_softmax{} : softmax;
            const float2 decay = weigh<1>(scores, task, tile, pass.scale_in_bits);
            values.finish_adding();
            shared.ring.emptied[previous].arrive_for_warp();
            if (starts_split) {
                end_split(pass, task.place_of(tile - 1, upper_query()), before, values);
            }
            decay_sums(values.sums, decay);
        }
        shared.scored[at.slot].arrive_for_warp();
        values.start_adding(shared, at.slot);
        values.finish_adding();
        return tile;
    }

    __device__ void run_task(const attention_pass &pass, const far_task<ROWS, ROWS> &task) {
        take_queries();
        value_sums<0, SCORER_OCTETS> values;
        shared.scored[at.slot].arrive_for_warp();
        shared.ring.emptied[at.slot].arrive_for_warp();
        for (int tile = 0, tiles = task.tiles; tile < tiles; tile++) {
            tile = take_tiles(pass, task, tile, values);
            const bool ends_split = tile == task.last_of_split(tile);
            const partial_place place = task.place_of(tile, upper_query());
            shared.ring.emptied[at.slot].arrive_for_warp();
            if (ends_split) {
                end_split(pass, place, softmax, values);
                softmax = {};
            }
        }
    }

    __device__ void run(const attention_pass &pass) {
        for (int record = 0;; record = shared.ring.record_after(record), at.advance(shared.SLOTS)) {
            shared.ring.filled[at.slot].await(at.parity);
            __syncwarp();
            if (shared.ring.tasks[record].tiles == 0) {
                shared.scored[at.slot].arrive_for_warp();
                return;
            }
            run_task(pass, shared.ring.tasks[record]);
        }
    }
};

__device__ void run_adder(const attention_pass &pass, hopper_memory &shared) {
    ring_cursor at;
    for (int record = 0;; record = shared.ring.record_after(record), at.advance(shared.SLOTS)) {
        shared.scored[at.slot].await(at.parity);
        const far_task<ROWS, ROWS> &task = shared.ring.tasks[record];
        if (task.tiles == 0) {
            return;
        }
        value_sums<SCORER_OCTETS, mla_head::VALUE / 8 - SCORER_OCTETS> values;
        int tiles = task.tiles;
        shared.ring.emptied[at.slot].arrive_for_warp();
        for (int tile = 0; tile < tiles; tile++) {
            at.advance(shared.SLOTS);
            const bool ends_split = tile == task.last_of_split(tile);
            shared.scored[at.slot].await(at.parity);
            __syncwarp();
            decay_sums(values.sums, shared.decays[at.slot][threadIdx.x % WARPGROUP_THREADS / 4]);
            values.start_adding(shared, at.slot);
            values.finish_adding();
            if (ends_split) {
                const partial_place place = task.place_of(tile, upper_query());
                shared.ring.emptied[at.slot].arrive_for_warp();
                pass.move_sums<mla_head>(place, SCORER_OCTETS, values.sums);
            } else {
                shared.ring.emptied[at.slot].arrive_for_warp();
            }
        }
    }
}

#endif

__global__ void __launch_bounds__(THREADS, 1)
    mla_wgmma_kernel(const __grid_constant__ mapped_pass pass, const pdl_state pdl) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    auto &shared = dynamic_shared<hopper_memory>();
    if (threadIdx.x == 0) {
        prefetch_map(pass.pages);
        for (mbarrier &scored : shared.scored) {
            scored.init(WARPGROUP_WARPS * WARP_ARRIVALS);
        }
    }
    shared.ring.prepare(pass, 2 * WARPGROUP_WARPS);
    const int warpgroup = kept_uniform(threadIdx.x / WARPGROUP_THREADS);
    if (warpgroup == 0) {
        take_registers<256>();
        pdl.wait();
        scorer{shared}.run(pass);
    } else if (warpgroup == 1) {
        take_registers<224>();
        pdl.wait();
        run_adder(pass, shared);
    } else {
        give_up_registers<24>();
        shared.ring.produce(pass, shared.slots, pdl);
    }
#endif
}

void launch_kernel(ts_device *device, const attention_pass &pass, int blocks) {
    mapped_pass mapped = {pass};
    if (mapped.map_cache(device, ROWS)) {
        launch<mla_wgmma_kernel, 0, sizeof(hopper_memory)>(device, blocks, THREADS, mapped);
    }
}

} // namespace

const far_kernel MLA_WITH_WGMMA = {ROWS, 1, launch_kernel};

} // namespace ts_cuda
