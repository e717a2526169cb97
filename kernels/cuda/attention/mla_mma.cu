// MLA attention over far keys with mma.sync, within sm_120's limits. Queries and sums nearly fill the registers, so
// there is no producer warp: one of the eight also starts each tile's load.
//
// Two warp groups take half of a task's queries each, and share a ring of tiles. Within a group, each warp scores a
// quarter of the key's width for all the queries. A reduce-scatter through shared memory gives each warp the whole
// scores of eight queries, and an all-gather brings their weights back. Each warp then sums a quarter of the value's
// width, during the softmax of the next tile.
#include "kernels/cuda/attention/mla_tile.cuh"

namespace ts_cuda {
namespace {

using Head = mla_head;
constexpr int WARPGROUPS = 2;
constexpr int THREADS = WARPGROUPS * WARPGROUP_THREADS;
constexpr int QUERIES = 64; // in a task, at most
constexpr int TILE_KEYS = MLA_TILE_KEYS;
constexpr int SLOTS = WARPGROUP_WARPS;
constexpr int KEY_STEPS = MLA_PANELS; // one of each panel's four
using tile = mla_tile;

// A tile's entry is the cache slot of its first key, which is a multiple of TILE_KEYS, and these flags.
constexpr int IS_PARTLY_SEEN = 1; // by some query
constexpr int IS_RAGGED = 2;      // so that TMA cannot load it
constexpr int IS_BEYOND = 4;      // the task's last
constexpr int ENDS_SPLIT = 8;

// A warp group has one or two fragments of 16 queries. An owner is the warp that runs the softmax of eight of them.
struct alignas(128) exchange {
    float2 quarters[WARPGROUP_WARPS][WARPGROUP_WARPS][2][WARP]; // [owner][quarter][octet of keys]: a thread's scores
    uint32_t weights[2][4][WARP];                               // the registers of A fragments
    float decays[WARPGROUP_WARPS][WARP];
    int last_rise; // the last tile, counted through the block's tasks, in which a score passed its query's slack
};

struct mla_memory {
    tile slots[SLOTS];
    exchange of_group[WARPGROUPS];
    int32_t entries[LONGEST_SPLIT / TILE_KEYS + SLOTS]; // of the task in hand
    mbarrier filled[SLOTS];
    mbarrier passed[SLOTS]; // by the first group; the second then refills the slot when it has done with it
    mla_task task, next_task;
    task_finder<QUERIES, TILE_KEYS> finder;
};

// threadIdx.x, for a path that is seldom taken. Nothing that follows from it is worked out ahead of the loop around it,
// which has no registers to spare.
__device__ int thread_here() {
    int thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

// By the whole block. It reads only the batch's layout.
__device__ void list_tiles(const attention_pass &pass, const mla_task &task, int32_t *entries) {
    const short2 some[] = {task.seen[threadIdx.x % WARP], task.seen[WARP + threadIdx.x % WARP]};
    const ts_key_range seen_by_all = {task.first_key + __reduce_max_sync(ALL_LANES, max(some[0].x, some[1].x)),
                                      task.keys.end - __reduce_max_sync(ALL_LANES, max(some[0].y, some[1].y))};
    for (int index = threadIdx.x; index < task.tiles + SLOTS; index += THREADS) {
        const int key = task.first_key + index * TILE_KEYS;
        const auto lies_in = [&](ts_key_range keys) { return key >= keys.first && key + TILE_KEYS <= keys.end; };
        const bool is_whole = HAS_TMA && index < task.tiles && task.gathered_row < 0 && lies_in(task.keys);
        const int start = is_whole ? ts_slot(pass.batch.pages, &pass.batch.spans[task.span], key) : IS_RAGGED;
        const int flags =
            (lies_in(seen_by_all) ? 0 : IS_PARTLY_SEEN) | (index == task.last_of_split(index) ? ENDS_SPLIT : 0);
        entries[index] = index < task.tiles ? start | flags : IS_BEYOND;
    }
}

// One warp's part in one task.
template <int FRAGMENTS> struct mla_run {
    static constexpr int OWNERS = 2 * FRAGMENTS;

    const mapped_pass &pass;
    mla_memory &shared;
    const unsigned tiles_before; // in the block's earlier tasks
    const int group = kept_uniform(threadIdx.x / WARPGROUP_THREADS);
    const int warp = kept_uniform(threadIdx.x / WARP % WARPGROUP_WARPS);
    exchange &own = shared.of_group[group];

    uint4 queries[FRAGMENTS][KEY_STEPS];
    float4 sums[FRAGMENTS][Head::QUARTER_OCTETS] = {};
    // Of the query that this thread helps to own, over its own columns. The last tile's weights are not yet in it.
    softmax_state softmax;
    float last_total = 0.0F;
    bool has_landed = false; // the next tile

    __device__ static int lane() {
        return threadIdx.x % WARP;
    }

    __device__ int first_query() const {
        return group * FRAGMENTS * FRAGMENT_QUERIES + lane() / 4;
    }

    __device__ unsigned slot_of(int index) const {
        return (tiles_before + index) % SLOTS;
    }

    __device__ int parity_of(int index) const {
        return (tiles_before + index) / SLOTS & 1;
    }

    __device__ void start_whole_tile(int index, int entry, int kv_head) const {
        start_mapped_tile(pass, entry & -TILE_KEYS, kv_head, shared.slots[slot_of(index)],
                          shared.filled[slot_of(index)]);
    }

    // By one warp, once the slot is free.
    __device__ void start_tile(int index) const {
        const int entry = shared.entries[index];
        if ((entry & (IS_RAGGED | IS_BEYOND)) == 0) {
            start_whole_tile(index, entry, shared.task.kv_head);
        } else if ((entry & IS_BEYOND) == 0) {
            start_rows(pass, shared.task, index, shared.slots[slot_of(index)], thread_here() % WARP);
            shared.filled[slot_of(index)].arrive_after_copies();
        }
    }

    // The queries pass through the last slots of the empty ring, so that any others can be filled meanwhile.
    __device__ void begin() {
        constexpr int FREE_SLOTS = SLOTS - WARPGROUPS * FRAGMENTS;
        const auto &task = shared.task;
        if (group == 1 && warp < FREE_SLOTS) {
            start_tile(warp);
        }
#pragma unroll
        for (int query = threadIdx.x / 8; query < WARPGROUPS * FRAGMENTS * FRAGMENT_QUERIES; query += THREADS / 8) {
            const int head = task.first_head + ts_min(query, task.end_query - 1);
            const int row = task.first_row + head / pass.heads_per_kv;
            shared.slots[slot_of(FREE_SLOTS + query / TILE_KEYS)].template start_row<Head::KEY>(
                query % TILE_KEYS, pass.query_at<Head>(row, task.kv_head, head % pass.heads_per_kv),
                query < task.end_query);
        }
        finish_copies();
        __syncthreads();
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            const uint32_t from = shared.slots[slot_of(FREE_SLOTS + group * FRAGMENTS + i)].address(
                threadIdx.x % 16, 2 * warp + threadIdx.x % WARP / 16);
#pragma unroll
            for (int step = 0; step < KEY_STEPS; step++) {
                queries[i][step] = load_matrices(from + step * tile::PANEL_BYTES);
            }
        }
        fence_for_async_path();
        __syncthreads();
        if (group == 1 && warp >= FREE_SLOTS) {
            start_tile(warp);
        }
    }

    // By a group's first warp, once all four have used what they read of the tile.
    __device__ void retire(int index) const {
        if (group == 0) {
            shared.passed[slot_of(index)].arrive_for_warp();
        } else {
            shared.passed[slot_of(index)].await(parity_of(index));
            start_tile(index + SLOTS);
        }
    }

    __device__ void score(int index, float4 (&scores)[FRAGMENTS][2]) const {
        const uint32_t from =
            shared.slots[slot_of(index)].address(lane() / 16 * 8 + lane() % 8, 2 * warp + lane() / 8 % 2);
#pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            const uint4 both = load_matrices(from + step * tile::PANEL_BYTES);
#pragma unroll
            for (int i = 0; i < FRAGMENTS; i++) {
                mma(scores[i][0], queries[i][step], both.x, both.y);
                mma(scores[i][1], queries[i][step], both.z, both.w);
            }
        }
    }

    __device__ void scatter(const float4 (&scores)[FRAGMENTS][2]) const {
#pragma unroll
        for (int i = 0; i < 2 * FRAGMENTS; i++) {
            const float4 octet = scores[i / 2][i % 2];
            own.quarters[i / 2 * 2][warp][i % 2][lane()] = {octet.x, octet.y};
            own.quarters[i / 2 * 2 + 1][warp][i % 2][lane()] = {octet.z, octet.w};
        }
    }

    // An owner hides keys in the quarter that it has just stored itself.
    __device__ void hide_unseen_keys(int index) const {
        const int thread = thread_here();
        const int owner = thread / WARP % WARPGROUP_WARPS;
        const int own_group = thread / WARPGROUP_THREADS;
        const ts_key_range seen =
            shared.task.seen_in(index, (own_group * OWNERS + owner % OWNERS) * 8 + thread % WARP / 4);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int key = i / 2 * 8 + thread % 4 * 2 + i % 2;
            float2 &pair = shared.of_group[own_group].quarters[owner][owner][i / 2][thread % WARP];
            if (key < seen.first || key >= seen.end) {
                (i % 2 == 0 ? pair.x : pair.y) = -INFINITY;
            }
        }
    }

    // The thread's four scores of its query. A warp that is no owner repeats one that is, which spares a branch.
    __device__ float4 whole_scores() const {
        const auto sum = [&](int octet) {
            const auto part = [&](int quarter) { return own.quarters[warp % OWNERS][quarter][octet][lane()]; };
            return float2{(part(0).x + part(1).x) + (part(2).x + part(3).x),
                          (part(0).y + part(1).y) + (part(2).y + part(3).y)};
        };
        const float2 first = sum(0);
        const float2 second = sum(1);
        return {first.x, first.y, second.x, second.y};
    }

    __device__ void publish_weights(float4 scores) {
        const float4 weights = weights_of(scores, pass.scale_in_bits, softmax);
        own.weights[warp / 2][warp % 2][lane()] = pack_bf16(weights.x, weights.y);
        own.weights[warp / 2][2 + warp % 2][lane()] = pack_bf16(weights.z, weights.w);
        last_total = total_of(weights);
    }

    // Weighs the tile whose scores were last stored, and returns the factor for the query's sums so far.
    __device__ float weigh_with_care() {
        const float4 scores = whole_scores();
        const float decay = softmax.raise(reduce_lanes(highest_of(scores, pass.scale_in_bits), higher{}, 4), SLACK);
        publish_weights(scores);
        return decay;
    }

    // Most tiles are weighed as if no highest score rose. Where one did, the whole group comes here before the tile's
    // values are added.
    __device__ void weigh_again() {
        const int lane = thread_here() % WARP;
        own.decays[warp][lane] = weigh_with_care();
        sync_named(1 + group, WARPGROUP_THREADS);
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            decay_sums(sums[i], {own.decays[2 * i][lane], own.decays[2 * i + 1][lane]});
        }
    }

    __device__ bool rose_in(int index) const {
        return own.last_rise == int(tiles_before + index);
    }

    __device__ void take_weights(uint4 (&weights)[FRAGMENTS]) {
        softmax.total += last_total;
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            weights[i] = load_matrices(shared_address(own.weights[i]) + lane() * 16);
        }
    }

    __device__ void add_values(int index, const uint4 (&weights)[FRAGMENTS]) {
        add_quarter(sums, weights,
                    shared.slots[slot_of(index)].address(threadIdx.x % 16,
                                                         warp * Head::QUARTER_OCTETS + threadIdx.x % WARP / 16));
    }

    __device__ void begin_split(int index) {
        float4 scores[FRAGMENTS][2] = {};
        shared.filled[slot_of(index)].await(parity_of(index));
        __syncwarp();
        score(index, scores);
        scatter(scores);
        hide_unseen_keys(index);
        sync_named(1 + group, WARPGROUP_THREADS);
        weigh_with_care();
        sync_named(1 + group, WARPGROUP_THREADS);
    }

    // Weighs tile `index`, and meanwhile adds the values of the one before. With two warps to a scheduler every wait
    // shows, so what a branch needs is read well before it. Returns the tile's entry.
    __device__ int advance(int index) {
        float4 scores[FRAGMENTS][2] = {};
        uint4 weights[FRAGMENTS];
        if (!has_landed) {
            shared.filled[slot_of(index)].await(parity_of(index));
        }
        __syncwarp();
        const bool rose = rose_in(index - 1);
        const int entry = shared.entries[index];
        score(index, scores);
        if (rose) [[unlikely]] {
            weigh_again();
        }
        take_weights(weights);
        scatter(scores);
        if ((entry & IS_PARTLY_SEEN) != 0) [[unlikely]] {
            hide_unseen_keys(index);
        }
        sync_named(1 + group, WARPGROUP_THREADS);

        const float4 whole = whole_scores();
        add_values(index - 1, weights);
        const int next_entry = shared.entries[index - 1 + SLOTS];
        const int kv_head = shared.task.kv_head;
        publish_weights(whole);
        if (highest_of(whole, pass.scale_in_bits) > softmax.highest + SLACK) {
            own.last_rise = int(tiles_before + index);
        }
        const bool was_passed = shared.passed[slot_of(index - 1)].has_ended(parity_of(index - 1));
        has_landed = shared.filled[slot_of(index + 1)].has_ended(parity_of(index + 1));
        sync_named(1 + group, WARPGROUP_THREADS);
        if (warp == 0) {
            if (group == 1 && was_passed && (next_entry & (IS_RAGGED | IS_BEYOND)) == 0) {
                start_whole_tile(index - 1 + SLOTS, next_entry, kv_head);
            } else {
                retire(index - 1);
            }
        }
        return entry;
    }

    __device__ void add_last_values(int index) {
        uint4 weights[FRAGMENTS];
        if (rose_in(index)) {
            weigh_again();
        }
        take_weights(weights);
        add_values(index, weights);
        sync_named(1 + group, WARPGROUP_THREADS);
        if (warp == 0) {
            retire(index);
        }
    }

    __device__ void end_split(int index) {
        const auto &task = shared.task;
        const int query = first_query() + 8 * warp;
        softmax.total = reduce_lanes(softmax.total, add{}, 4);
        if (warp < OWNERS && threadIdx.x % 4 == 0 && task.includes(query)) {
            pass.states[task.split_of(index) * pass.queries + task.first_number + query] = softmax;
        }
        softmax = {};
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            pass.move_sums<Head>(task.place_of(index, first_query() + i * FRAGMENT_QUERIES),
                                 warp * Head::QUARTER_OCTETS, sums[i]);
        }
    }

    __device__ void run() {
        begin();
        if (kept_uniform(shared.task.end_query) <= group * FRAGMENTS * FRAGMENT_QUERIES) {
            for (int index = 0; warp == 0 && index < shared.task.tiles; index++) {
                retire(index);
            }
            return;
        }
        for (int index = 0; index < shared.task.tiles; index++) {
            begin_split(index);
            has_landed = false;
#pragma unroll 1
            for (int entry = shared.entries[index]; (entry & ENDS_SPLIT) == 0;) {
                entry = advance(++index);
            }
            add_last_values(index);
            end_split(index);
        }
    }
};

__global__ void __launch_bounds__(THREADS, 1)
    mla_mma_kernel(const __grid_constant__ mapped_pass pass, const pdl_state pdl) {
    auto &shared = dynamic_shared<mla_memory>();
    const bool is_finder = kept_uniform(threadIdx.x / WARP) == 1; // which does not retire tiles, and so ends first
    if (threadIdx.x < SLOTS) {
        shared.filled[threadIdx.x].init(WARP);
        shared.passed[threadIdx.x].init(WARP_ARRIVALS);
        fence_for_async_path();
        if constexpr (HAS_TMA) {
            prefetch_map(pass.pages);
        }
    }
    if (threadIdx.x < WARPGROUPS) {
        shared.of_group[threadIdx.x].last_rise = -1;
    }
    bool has_next = is_finder && shared.finder.find_first(pass, shared.next_task);
    for (unsigned tiles = 0;; has_next = false) {
        if (is_finder) {
            if (!has_next) {
                if (tiles == 0) {
                    pdl.wait();
                }
                shared.finder.find_next(pass, shared.next_task);
            }
            prefetch_keys<Head>(pass, shared.next_task, 0);
        }
        __syncthreads();
        if (threadIdx.x < sizeof(mla_task) / sizeof(int)) {
            reinterpret_cast<int *>(&shared.task)[threadIdx.x] =
                reinterpret_cast<int *>(&shared.next_task)[threadIdx.x];
        }
        list_tiles(pass, shared.next_task, shared.entries);
        if (tiles == 0) {
            pdl.wait();
        }
        __syncthreads();
        if (shared.task.tiles == 0) {
            return;
        }
        if (shared.task.end_query <= QUERIES / 2) {
            mla_run<1>{pass, shared, tiles}.run();
        } else {
            mla_run<2>{pass, shared, tiles}.run();
        }
        tiles += kept_uniform(shared.task.tiles);
    }
}

void launch_kernel(ts_device *device, const attention_pass &pass, int blocks) {
    mapped_pass mapped = {pass};
    if (map_if_able(mapped, device)) {
        launch<mla_mma_kernel, sizeof(mla_memory)>(device, blocks, THREADS, mapped);
    }
}

} // namespace

const far_kernel MLA_WITH_MMA = {QUERIES, 1, launch_kernel};

} // namespace ts_cuda
