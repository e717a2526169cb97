// Warp-specialised MLA attention over far keys with mma.sync, within sm_120's limits, for the few queries of decoding.
// A task has at most 48, and ends sooner than one of mla_mma.cu, which does more in a given time.
//
// Three warps score, each with one fragment's whole queries in its registers, so a softmax never leaves its warp. A
// task of one fragment would wait for that warp, so there the three take tiles in turn. The fourth warp finds the tasks
// and fills the ring, before the kernel begins if it can. The other four each add a quarter of the value's width.
//
// From an FP8 cache, four more warps expand each tile in its slot, so the others do not know the difference. One warp
// is too slow for that, and so are the adders between their tiles.
#include "kernels/cuda/attention/mla_fp8_tile.cuh"
#include "kernels/cuda/core/prefetch.cuh"
#include "kernels/cuda/core/wgmma.cuh"

namespace ts_cuda {
namespace {

using Head = mla_head;
template <bool FROM_FP8> constexpr int THREADS = (FROM_FP8 ? 3 : 2) * WARPGROUP_THREADS;
constexpr int EXPANDER_REGISTERS = 40, OTHERS_REGISTERS = 232;
constexpr int SCORERS = WARPGROUP_WARPS - 1;
constexpr int SLOTS = 5;
constexpr int RECORDS = 8; // A task takes a slot or more, so its record is free again before it is needed for another.

// What a scorer makes of a tile.
struct fragment_weights {
    uint4 weights[WARP];
    float2 decays[WARP / 4]; // for what was summed before
};

struct decode_memory {
    mla_tile slots[SLOTS];
    fragment_weights weighed[2][SCORERS];                  // in turn
    uint4 staged[SCORERS][WARP];                           // a step of queries, on its way to fragments
    running_softmax handed[WARP];                          // by the last tile's scorer, where they take turns
    mla_task tasks[RECORDS];                               // in turn; each may be read once its first slot is filled
    mbarrier has_first;                                    // task
    mbarrier filled[SLOTS], scored[SLOTS], emptied[SLOTS]; // The slot after the last task holds nothing.
    mbarrier coded[SLOTS];                                 // from an FP8 cache, before `filled`
    bool is_last[SLOTS];                                   // tells the expanders to end
    task_finder<64, MLA_TILE_KEYS> finder;
};

__device__ int lane() {
    return threadIdx.x % WARP;
}

__device__ void await(const mbarrier (&barriers)[SLOTS], ring_cursor at) {
    barriers[at.slot].await(at.parity);
    __syncwarp();
}

struct tile_cursor : ring_cursor {
    int turn = 0; // in `weighed`

    __device__ void advance() {
        ring_cursor::advance(SLOTS);
        turn ^= 1;
    }

    __device__ ring_cursor back(int tiles) const {
        return slot >= tiles ? ring_cursor{slot - tiles, parity} : ring_cursor{slot - tiles + SLOTS, parity ^ 1};
    }
};

template <bool FROM_FP8> struct loader {
    static constexpr int RAGGED = -1;
    static constexpr int PREFETCHED = 8; // tiles of codes, since those in the ring have less time to arrive

    const mapped_pass &pass;
    decode_memory &shared;
    const pdl_state &pdl;
    tile_cursor at;
    bool has_begun = false;

    __device__ void begin() {
        if (!has_begun) {
            pdl.wait();
        }
        has_begun = true;
    }

    // Where in the cache a tile starts, if all its keys are wanted and lie together.
    __device__ int whole_slot(const mla_task &task, const ts_span &span, int tile) const {
        const int key = task.first_key + tile * MLA_TILE_KEYS;
        const bool is_whole = task.gathered_row < 0 && key >= task.keys.first && key + MLA_TILE_KEYS <= task.keys.end;
        return is_whole ? ts_slot(pass.batch.pages, &span, key) : RAGGED;
    }

    __device__ mbarrier &loaded() const {
        return (FROM_FP8 ? shared.coded : shared.filled)[at.slot];
    }

    __device__ void prefetch_codes(int slot) const {
        if (slot != RAGGED) {
            prefetch(ts_fp8_row(&pass.fp8, slot), MLA_FP8_TILE_BYTES);
        }
    }

    __device__ void start_tile(const mla_task &task, int tile, int slot) const {
        mla_tile &to = shared.slots[at.slot];
        if (slot == RAGGED) {
            (FROM_FP8 ? start_fp8_rows : start_rows)(pass, task, tile, to, lane());
            loaded().arrive_after_copies();
        } else if (FROM_FP8) {
            start_fp8_tile(pass, slot, to, loaded());
        } else {
            start_mapped_tile(pass, slot, task.kv_head, to, loaded());
        }
    }

    // The committed prefix was written before the batch was laid out, so its tiles need not wait for earlier kernels.
    // The plain arrival is what publishes the task's record.
    __device__ void load(const mla_task &task) {
        const ts_span span = pass.batch.spans[task.span];
        int own_slot = RAGGED, slot_ahead = RAGGED; // in the cache, of tiles to come
        for (int tile = 0, tiles = task.tiles; tile < tiles; tile++, at.advance()) {
            const int key = task.first_key + tile * MLA_TILE_KEYS;
            if (tile % WARP == 0) {
                own_slot = HAS_TMA ? whole_slot(task, span, tile + lane()) : RAGGED;
                slot_ahead = HAS_TMA && FROM_FP8 ? whole_slot(task, span, tile + lane() + PREFETCHED) : RAGGED;
            }
            const int slot = __shfl_sync(ALL_LANES, own_slot, tile % WARP);
            if constexpr (FROM_FP8) {
                prefetch_codes(tile == 0 && lane() < PREFETCHED ? own_slot : RAGGED);
                prefetch_codes(lane() == tile % WARP ? slot_ahead : RAGGED);
            }
            if (key + MLA_TILE_KEYS > span.prefix) {
                begin();
            }
            if (!FROM_FP8 && tile == SLOTS && !has_begun) {
                prefetch_keys<Head>(pass, task, SLOTS);
            }
            await(shared.emptied, at.back(SLOTS));
            start_tile(task, tile, slot);
            loaded().arrive_for_warp();
        }
    }

    __device__ void run() {
        if (!shared.finder.find_first(pass, shared.tasks[0])) {
            begin();
            shared.finder.find_next(pass, shared.tasks[0]);
        }
        shared.has_first.arrive_for_warp();
        for (int record = 0; shared.tasks[record].tiles > 0;) {
            load(shared.tasks[record]);
            record = (record + 1) % RECORDS;
            begin();
            shared.finder.find_next(pass, shared.tasks[record]);
        }
        begin();
        await(shared.emptied, at.back(SLOTS));
        if (FROM_FP8 && lane() == 0) {
            shared.is_last[at.slot] = true;
        }
        loaded().arrive_after_copies();
        loaded().arrive_for_warp();
        finish_copies();
    }
};

struct scorer {
    static constexpr int STEPS = Head::KEY / 16;

    const attention_pass &pass;
    decode_memory &shared;
    const int warp;
    tile_cursor at;

    // Of the task in hand.
    uint4 queries[STEPS];
    int fragment;
    int whole_first, whole_end; // the tiles of which all the fragment's queries see every key

    __device__ int upper_query() const {
        return fragment * FRAGMENT_QUERIES + lane() / 4;
    }

    // Whole octets load much sooner than fragments would. A query beyond the task's last repeats that.
    __device__ void begin_task(const mla_task &task, int own_fragment) {
        fragment = own_fragment;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const uint32_t head = task.first_head + ts_min(upper_query() + 8 * half, task.end_query - 1);
            const uint32_t heads = pass.heads_per_kv;
            const auto *octets = reinterpret_cast<const uint4 *>(
                pass.query_at<Head>(task.first_row + head / heads, task.kv_head, head % heads));
#pragma unroll
            for (int step = 0; step < STEPS; step += 2) {
                queries[step + half] = octets[2 * step + lane() % 4];
            }
        }
        const ts_key_range seen = task.seen_in(0, fragment * FRAGMENT_QUERIES + lane() % FRAGMENT_QUERIES);
        whole_first = __reduce_max_sync(ALL_LANES, ts_ceil_div(seen.first, MLA_TILE_KEYS));
        whole_end = __reduce_min_sync(ALL_LANES, seen.end / MLA_TILE_KEYS);

        uint4 *staged = shared.staged[warp];
#pragma unroll
        for (int step = 0; step < STEPS; step += 2) {
            const uint4 upper = queries[step], lower = queries[step + 1];
#pragma unroll
            for (int side = 0; side < 2; side++) {
                if (lane() % 4 / 2 == side) {
                    staged[lane() % 2 * 16 + lane() / 4] = upper;
                    staged[lane() % 2 * 16 + lane() / 4 + 8] = lower;
                }
                __syncwarp();
                queries[step + side] = load_matrices(shared_address(&staged[lane()]));
                __syncwarp();
            }
        }
    }

    __device__ void score(float4 (&scores)[2]) const {
        constexpr int AHEAD = 8;
        const uint32_t from = shared.slots[at.slot].address(lane() / 16 * 8 + lane() % 8, lane() / 8 % 2);
        uint4 keys[STEPS];
        float4 quarters[WARPGROUP_WARPS][2] = {};
#pragma unroll
        for (int step = -AHEAD; step < STEPS; step++) {
            if (step >= 0) {
                mma(quarters[step % 4][0], queries[step], keys[step].x, keys[step].y);
                mma(quarters[step % 4][1], queries[step], keys[step].z, keys[step].w);
            }
            if (const int next = step + AHEAD; next < STEPS) {
                keys[next] = load_matrices((from ^ next % 4 * 32) + next / 4 * mla_tile::PANEL_BYTES);
            }
        }
#pragma unroll
        for (int i = 0; i < 2; i++) {
            scores[i] = (quarters[0][i] + quarters[1][i]) + (quarters[2][i] + quarters[3][i]);
        }
    }

    // Most tiles raise no highest score, so that is hoped for, and needs no shuffle.
    __device__ void weigh(const mla_task &task, int tile, float4 (&scores)[2], running_softmax &softmax) const {
        if (tile < whole_first || tile >= whole_end) [[unlikely]] {
            hide_unseen<0>(scores, task.seen_in(tile, upper_query()));
            hide_unseen<1>(scores, task.seen_in(tile, upper_query() + 8));
            __syncwarp();
        }
        const float scale = pass.scale_in_bits;
        const float4 upper = {scores[0].x, scores[0].y, scores[1].x, scores[1].y};
        const float4 lower = {scores[0].z, scores[0].w, scores[1].z, scores[1].w};
        const float2 highest = {highest_of(upper, scale), highest_of(lower, scale)};
        float4 weights[] = {weights_of(upper, scale, softmax.upper), weights_of(lower, scale, softmax.lower)};
        float2 decay = {1.0F, 1.0F};
        const bool rises = (highest.x > softmax.upper.highest + SLACK) | (highest.y > softmax.lower.highest + SLACK);
        if (__any_sync(ALL_LANES, rises)) [[unlikely]] {
            decay = {softmax.upper.raise(reduce_lanes(highest.x, higher{}, 4), SLACK),
                     softmax.lower.raise(reduce_lanes(highest.y, higher{}, 4), SLACK)};
            weights[0] = weights_of(upper, scale, softmax.upper);
            weights[1] = weights_of(lower, scale, softmax.lower);
        }
        fragment_weights &out = shared.weighed[at.turn][fragment];
        out.weights[lane()] = {pack_bf16(weights[0].x, weights[0].y), pack_bf16(weights[1].x, weights[1].y),
                               pack_bf16(weights[0].z, weights[0].w), pack_bf16(weights[1].z, weights[1].w)};
        if (lane() % 4 == 0) {
            out.decays[lane() / 4] = decay;
        }
        softmax.upper.total += total_of(weights[0]);
        softmax.lower.total += total_of(weights[1]);
    }

    __device__ void end_split(const mla_task &task, int tile, running_softmax softmax) const {
        __syncwarp();
        softmax.finish();
        pass.store_states(task.place_of(tile, upper_query()), softmax);
    }

    // Every scorer arrives for every tile.
    __device__ void pass_tile() {
        shared.scored[at.slot].arrive_for_warp();
        at.advance();
    }

    __device__ void take_turns(const mla_task &task) {
        begin_task(task, 0);
#pragma unroll 1
        for (int tile = 0, tiles = task.tiles; tile < tiles; tile++, pass_tile()) {
            await(shared.filled, at);
            if (tile % SCORERS != warp) {
                continue;
            }
            const bool ends_split = tile == task.last_of_split(tile);
            float4 scores[2];
            score(scores);
            await(shared.emptied, at.back(2)); // and with it, its place in `weighed`
            await(shared.scored, at.back(1));
            running_softmax softmax = tile > 0 ? shared.handed[lane()] : running_softmax{};
            weigh(task, tile, scores, softmax);
            shared.handed[lane()] = ends_split ? running_softmax{} : softmax;
            if (ends_split) {
                end_split(task, tile, softmax);
            }
        }
    }

    // A tile is passed on only once the next one's products are under way. Were the adders to start sooner, they would
    // delay those, and the tensor cores would idle during the softmax.
    __device__ void take_all(const mla_task &task) {
        begin_task(task, warp);
        for (int tile = 0, tiles = task.tiles; tile < tiles; pass_tile()) {
            running_softmax softmax;
            const int first = tile, last = task.last_of_split(tile);
#pragma unroll 1
            for (;; tile++, at.advance()) {
                await(shared.filled, at);
                float4 scores[2];
                score(scores);
                if (tile != first) {
                    shared.scored[at.back(1).slot].arrive_for_warp();
                }
                await(shared.emptied, at.back(2));
                weigh(task, tile, scores, softmax);
                if (tile == last) {
                    break;
                }
            }
            end_split(task, tile++, softmax);
        }
    }

    __device__ void run() {
        shared.has_first.await(0); // so that the first queries are loaded while the first keys are
        __syncwarp();
        for (int record = 0;; record = (record + 1) % RECORDS, await(shared.filled, at)) {
            const mla_task &task = shared.tasks[record];
            const int queries_in_task = kept_uniform(task.tiles > 0 ? task.end_query : 0);
            if (queries_in_task == 0) {
                pass_tile();
                return;
            }
            if (queries_in_task <= FRAGMENT_QUERIES) {
                take_turns(task);
            } else if (warp * FRAGMENT_QUERIES < queries_in_task) {
                take_all(task);
            } else {
                for (int tiles = task.tiles; tiles > 0; tiles--, pass_tile()) {
                    await(shared.filled, at);
                }
            }
        }
    }
};

[[maybe_unused]] __device__ void expand_tiles(decode_memory &shared) {
    constexpr int EXPANDING = 1;
    bool is_last = false;
    for (ring_cursor at; !is_last; at.advance(SLOTS)) {
        await(shared.coded, at);
        is_last = shared.is_last[at.slot];
        if (!is_last) {
            expand_in_place(shared.slots[at.slot], EXPANDING);
        }
        shared.filled[at.slot].arrive_for_warp();
    }
}

struct adder {
    const attention_pass &pass;
    decode_memory &shared;
    const int quarter;
    tile_cursor at;

    template <int FRAGMENTS> __device__ void add_tile(float4 (&sums)[FRAGMENTS][Head::QUARTER_OCTETS]) const {
        await(shared.scored, at);
        const fragment_weights *in = shared.weighed[at.turn];
        uint4 weights[FRAGMENTS];
        bool rose = false;
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            weights[i] = in[i].weights[lane()];
            const float2 decay = in[i].decays[lane() / 4];
            rose |= decay.x != 1.0F || decay.y != 1.0F;
        }
        if (__any_sync(ALL_LANES, rose)) [[unlikely]] {
#pragma unroll
            for (int i = 0; i < FRAGMENTS; i++) {
                decay_sums(sums[i], in[i].decays[lane() / 4]);
            }
        }
        add_quarter(sums, weights,
                    shared.slots[at.slot].address(lane() % 16, quarter * Head::QUARTER_OCTETS + lane() / 16));
        fence_for_async_path();
        shared.emptied[at.slot].arrive_for_warp();
    }

    template <int FRAGMENTS> __device__ void run_task(const mla_task &task) {
        float4 sums[FRAGMENTS][Head::QUARTER_OCTETS] = {};
        for (int tile = 0; tile < task.tiles;) {
#pragma unroll 1
            for (const int last = task.last_of_split(tile); tile <= last; tile++, at.advance()) {
                add_tile(sums);
            }
#pragma unroll
            for (int i = 0; i < FRAGMENTS; i++) {
                pass.move_sums<Head>(task.place_of(tile - 1, i * FRAGMENT_QUERIES + lane() / 4),
                                     quarter * Head::QUARTER_OCTETS, sums[i]);
            }
        }
    }

    __device__ void run() {
        for (int record = 0;; record = (record + 1) % RECORDS) {
            await(shared.scored, at);
            const mla_task &task = shared.tasks[record];
            if (task.tiles == 0) {
                return;
            }
            if (task.end_query <= FRAGMENT_QUERIES) {
                run_task<1>(task);
            } else if (task.end_query <= 2 * FRAGMENT_QUERIES) {
                run_task<2>(task);
            } else {
                run_task<SCORERS>(task);
            }
        }
    }
};

struct decode_job : mapped_pass {
    l2_prefetch ahead; // by blocks that would have no task
};

template <bool FROM_FP8> __device__ void run_block(const mapped_pass &pass, const pdl_state &pdl) {
    auto &shared = dynamic_shared<decode_memory>();
    if (threadIdx.x == 0) {
        shared.has_first.init(WARP_ARRIVALS);
    }
    if (threadIdx.x < SLOTS) {
        if constexpr (FROM_FP8) {
            shared.coded[threadIdx.x].init(WARP + WARP_ARRIVALS);
            shared.is_last[threadIdx.x] = false;
        }
        shared.filled[threadIdx.x].init(FROM_FP8 ? WARPGROUP_WARPS * WARP_ARRIVALS : WARP + WARP_ARRIVALS);
        shared.scored[threadIdx.x].init(SCORERS * WARP_ARRIVALS);
        shared.emptied[threadIdx.x].init(WARPGROUP_WARPS * WARP_ARRIVALS);
        fence_for_async_path();
        if constexpr (HAS_TMA && !FROM_FP8) {
            prefetch_map(pass.pages);
        }
    }
    __syncthreads();
    const int warp = kept_uniform(threadIdx.x / WARP);
    if constexpr (FROM_FP8) {
        if (warp >= 2 * WARPGROUP_WARPS) {
            give_up_registers<EXPANDER_REGISTERS>();
            expand_tiles(shared);
            return;
        }
        take_registers<OTHERS_REGISTERS>();
    }
    if (warp == SCORERS) {
        loader<FROM_FP8>{pass, shared, pdl}.run();
        return;
    }
    pdl.wait();
    if (warp < SCORERS) {
        scorer{pass, shared, warp}.run();
    } else {
        adder{pass, shared, warp - WARPGROUP_WARPS}.run();
    }
}

// Before sm_90 there would be too few registers for the expanders.
template <bool FROM_FP8>
__global__ void __launch_bounds__(THREADS<FROM_FP8>, 1)
    mla_decode_kernel(const __grid_constant__ decode_job pass, const pdl_state pdl) {
    if (pass.ahead.has_block()) {
        pdl.wait();
        pass.ahead.fetch_share();
    } else if constexpr (HAS_TMA || !FROM_FP8) {
        run_block<FROM_FP8>(pass, pdl);
    }
}

void launch_kernel(ts_device *device, const attention_pass &pass, int blocks) {
    const gpu &self = *gpu_of(device);
    const int spare_blocks = 2 * blocks <= self.multiprocessors ? self.multiprocessors - blocks : 0;
    decode_job job = {{pass}, plan_prefetch(self, pass.upcoming, blocks, spare_blocks)};
    if (pass.fp8.rows.data != nullptr) {
        launch<mla_decode_kernel<true>, sizeof(decode_memory)>(device, blocks + job.ahead.blocks, THREADS<true>, job);
    } else if (map_if_able(job, device)) {
        launch<mla_decode_kernel<false>, sizeof(decode_memory)>(device, blocks + job.ahead.blocks, THREADS<false>, job);
    }
}

} // namespace

const far_kernel DECODING_MLA_WITH_MMA = {SCORERS * FRAGMENT_QUERIES, 1, launch_kernel};

} // namespace ts_cuda
