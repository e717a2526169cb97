// Attention over far keys with mma.sync, within sm_120's limits: two warp groups take 16 queries each, and share the
// tiles that four more warps feed them.
#include "kernels/cuda/attention/attention_producer.cuh"
#include "kernels/cuda/attention/attention_tile.cuh"

namespace ts_cuda {
namespace {

constexpr int WARPGROUPS = MMA_QUERIES / FRAGMENT_QUERIES;
constexpr int FAR_ROWS = MMA_QUERIES; // queries in a task, and keys in a tile

template <typename Head> struct far_memory {
    using ring_type = far_ring<Head, FAR_ROWS, (Head::CACHED > 256 ? 2 : 4)>;
    typename ring_type::tile slots[ring_type::SLOTS];
    typename quarter_warp<Head, FAR_ROWS>::quarter_scores quarters[WARPGROUPS];
    ring_type ring;
};

// `at` is the task's slot of queries, and moves past its last tile.
template <typename Head>
__device__ void run_task(const attention_pass &pass, far_memory<Head> &shared, const far_task<FAR_ROWS> &task,
                         ring_cursor &at) {
    auto &ring = shared.ring;
    const int group = threadIdx.x / WARPGROUP_THREADS;
    const int query = group * FRAGMENT_QUERIES + threadIdx.x % WARP / 4;
    const int tiles = task.tiles;
    const bool has_work = __any_sync(ALL_LANES, task.includes(query) || task.includes(query + 8));
    quarter_warp<Head, FAR_ROWS> mine(shared.slots[at.slot], group * FRAGMENT_QUERIES);
    ring.emptied[at.slot].arrive_for_warp();
    at.advance(ring.SLOTS);

    float4 sums[Head::QUARTER_OCTETS] = {};
    for (int tile = 0; tile < tiles; tile++, at.advance(ring.SLOTS)) {
        ring.filled[at.slot].await(at.parity);
        if (has_work) {
            const auto &keys = shared.slots[at.slot];
            decay_sums(sums, mine.weigh(keys, shared.quarters[group], 1 + group, task.seen_in(tile, query),
                                        task.seen_in(tile, query + 8), pass.scale_in_bits));
            mine.add_values(keys, mine.first_octet(), sums);
        }
        if (tile != task.last_of_split(tile)) {
            ring.emptied[at.slot].arrive_for_warp();
            continue;
        }
        const partial_place place = task.place_of(tile, query);
        ring.emptied[at.slot].arrive_for_warp();
        mine.softmax.finish();
        if (mine.warp() == 0) {
            pass.store_states(place, mine.softmax);
        }
        pass.move_sums<Head>(place, mine.first_octet(), sums);
        mine.softmax = {};
    }
}

// The last warps feed the warp groups.
template <typename Head>
__global__ void __launch_bounds__((WARPGROUPS + 1) * WARPGROUP_THREADS, 1)
    far_kernel(const __grid_constant__ attention_pass pass, const pdl_state pdl) {
    auto &shared = dynamic_shared<far_memory<Head>>();
    auto &ring = shared.ring;
    ring.prepare(pass, WARPGROUPS * WARPGROUP_WARPS);
    if (threadIdx.x >= WARPGROUPS * WARPGROUP_THREADS) {
        ring.produce(pass, shared.slots, pdl, 1 + WARPGROUPS);
        return;
    }
    pdl.wait();
    ring_cursor at;
    for (int record = 0;; record = ring.record_after(record)) {
        ring.filled[at.slot].await(at.parity);
        if (ring.tasks[record].tiles == 0) {
            return;
        }
        run_task(pass, shared, ring.tasks[record], at);
    }
}

} // namespace

void attend_far_with_mma(ts_device *device, const attention_pass &pass, int blocks) {
    with_head(pass.shape, [&]<typename Head>(Head) {
        launch<far_kernel<Head>, sizeof(far_memory<Head>)>(device, blocks, (WARPGROUPS + 1) * WARPGROUP_THREADS, pass);
    });
}

} // namespace ts_cuda
