// The producer of warp-specialised attention. Four warps fill a ring with the block's tasks: for each, a slot of
// queries and then its tiles of keys. The slot after the last task holds nothing, and says that the block is done. One
// warp finds the tasks, and three load.
#pragma once

#include "kernels/cuda/attention/attention_tasks.cuh"

namespace ts_cuda {

struct no_copier {};

template <typename Head, int ROWS, int RING_SLOTS> struct far_ring {
    static constexpr int SLOTS = RING_SLOTS;
    // A task takes two slots or more, so its record is free again before the fourth after it is found.
    static constexpr int RECORDS = 4;
    static_assert(SLOTS <= 4);
    using tile = panels<ROWS, Head::CACHED>;

    mbarrier filled[SLOTS], emptied[SLOTS];
    far_task<ROWS> tasks[RECORDS]; // in turn; each may be read once its slot of queries is filled
    task_finder<ROWS> finder;
    bool has_first; // the block's first task had keys, so none need be taken before the kernel begins

    // By the whole block, whose last warp is the finder.
    __device__ void prepare(const attention_pass &pass, int emptying_warps) {
        if (threadIdx.x < SLOTS) {
            filled[threadIdx.x].init(LOADERS + 1);
            emptied[threadIdx.x].init(emptying_warps);
            fence_for_async_path();
        }
        if (kept_uniform(threadIdx.x / WARP) == blockDim.x / WARP - 1) {
            const bool is_found = finder.find_first(pass, tasks[0]);
            if (threadIdx.x % WARP == 0) {
                has_first = is_found;
            }
        }
        __syncthreads();
    }

    __device__ static int record_after(int record) {
        return (record + 1) & (RECORDS - 1);
    }

    // By the block's last WARPGROUP_THREADS threads, which take the barriers named `barriers` and the next for
    // themselves. Given a copier, one thread has it start each tile of which every key is wanted, and the tiles suit
    // wgmma.
    template <typename Copier = no_copier>
    __device__ void produce(const attention_pass &pass, tile (&slots)[SLOTS], pdl_state pdl, int barriers,
                            Copier copier = {}) {
        if (threadIdx.x % WARPGROUP_THREADS >= LOADERS) {
            find_tasks(pass, pdl, barriers, barriers + 1);
        } else {
            load_tasks(pass, slots, pdl, barriers, barriers + 1, copier);
        }
    }

  private:
    static constexpr int LOADERS = WARPGROUP_THREADS - WARP;
    static constexpr int LOADED_ROWS = LOADERS / 8; // at once
    // The next task is taken when this many tiles are still to load: late, so that it goes to a block that is nearly
    // free, but in time for it to be found before the ring runs dry.
    static constexpr int NOTICE_TILES = 2;

    __device__ void find_tasks(const attention_pass &pass, pdl_state pdl, int found, int wanted) {

        if (has_first) {
            prefetch_keys(pass, tasks[0]);
        } else {
            pdl.wait();
            finder.find_next(pass, tasks[0]);
        }
        for (int record = 0;; record = record_after(record)) {
            sync_named(found, WARPGROUP_THREADS);
            if (tasks[record].tiles == 0) {
                return;
            }
            sync_named(wanted, WARPGROUP_THREADS); // the loaders have begun, so the count of tasks is this kernel's
            finder.find_next(pass, tasks[record_after(record)]);
        }
    }

    template <typename Copier>
    __device__ void load_tasks(const attention_pass &pass, tile (&slots)[SLOTS], pdl_state pdl, int found, int wanted,
                               Copier copier) {
        // The committed prefix was written before the batch was laid out, so its tiles need not wait for the queries.
        sync_named(found, WARPGROUP_THREADS);
        int loaded = 0;
        for (; loaded < ts_min(tasks[0].tiles, SLOTS - 1) &&
               tasks[0].first_key + (loaded + 1) * ROWS <= pass.batch.spans[tasks[0].span].prefix;
             loaded++) {
            load_keys(pass, tasks[0], loaded, {loaded + 1}, slots[loaded + 1], copier);
        }
        pdl.wait();
        ring_cursor at;
        for (int record = 0;; record = record_after(record), loaded = 0) {
            const far_task<ROWS> &task = tasks[record];
            emptied[at.slot].await(at.parity ^ 1);
            if (task.tiles == 0) {
                publish(at);
                finish_copies();
                return;
            }
            start_queries(pass, task, slots[at.slot]);
            publish(at);
            at.advance(SLOTS);
            for (int index = 0; index < task.tiles; index++, at.advance(SLOTS)) {
                if (index == ts_max(task.tiles - NOTICE_TILES, 0)) {
                    arrive_named(wanted, WARPGROUP_THREADS);
                }
                if (index >= loaded) {
                    load_keys(pass, task, index, at, slots[at.slot], copier);
                }
            }
            sync_named(found, WARPGROUP_THREADS);
        }
    }

    // The plain arrival is what publishes the task's record.
    __device__ void publish(ring_cursor at) {
        filled[at.slot].arrive_after_copies();
        filled[at.slot].arrive_if(threadIdx.x % WARPGROUP_THREADS == 0);
    }

    // The first tiles that the ring has no room for yet. A lane takes a tile.
    __device__ static void prefetch_keys(const attention_pass &pass, const far_task<ROWS> &task) {
        constexpr int MOST_TILES = 256 / ROWS;
        const int lane = threadIdx.x % WARP;
        if (lane >= SLOTS - 1 && lane < ts_min(task.tiles, MOST_TILES) && pass.shape.kv_heads == 1) {
            const int slot = ts_slot(pass.batch.pages, &pass.batch.spans[task.span], task.first_key + lane * ROWS);
            prefetch(pass.key_at<Head>(slot, 0), ((ROWS - 1) * pass.cache.stride + Head::CACHED) * sizeof(uint16_t));
        }
    }

    // A query beyond the span is left as whatever the slot holds: its results reach no other's, and are not stored.
    __device__ static void start_queries(const attention_pass &pass, const far_task<ROWS> &task, tile &slot) {
        const int own = threadIdx.x % WARPGROUP_THREADS / 8;
        int row = task.first_row;
        int head = task.first_head + own;
#pragma unroll 1
        for (int query = own; query < task.end_query; query += LOADED_ROWS, head += LOADED_ROWS) {
            for (; head >= pass.heads_per_kv; head -= pass.heads_per_kv) {
                row++;
            }
            slot.template start_row<Head::KEY>(query, pass.query_at<Head>(row, task.kv_head, head), true);
        }
    }

    // Keys that no query sees become zeros, whatever the cache holds there. A tile lies within one page.
    template <typename Copier>
    __device__ void load_keys(const attention_pass &pass, const far_task<ROWS> &task, int index, ring_cursor at,
                              tile &slot, Copier copier) {
        static_assert(TS_PAGE_TOKENS % ROWS == 0);
        constexpr bool HAS_COPIER = !std::is_same_v<Copier, no_copier>;
        const ts_span *span = &pass.batch.spans[task.span];
        const int first_key = task.first_key + index * ROWS;
        const int first_slot = ts_slot(pass.batch.pages, span, first_key);
        const int first_row = threadIdx.x % WARPGROUP_THREADS / 8;
        emptied[at.slot].await(at.parity ^ 1);
        if (task.gathered_row < 0 && first_key >= task.keys.first && first_key + ROWS <= task.keys.end) {
            if constexpr (HAS_COPIER) {
                if (threadIdx.x % WARPGROUP_THREADS == 0) {
                    copier.start(shared_address(&slot), first_slot, task.kv_head, filled[at.slot]);
                }
            } else {
                const uint16_t *from = pass.key_at<Head>(first_slot + first_row, task.kv_head);
#pragma unroll 1
                for (int row = first_row; row < ROWS; row += LOADED_ROWS, from += LOADED_ROWS * pass.cache.stride) {
                    slot.template start_row<Head::CACHED>(row, from, true);
                }
            }
            publish(at);
            return;
        }
#pragma unroll 1
        for (int row = first_row; row < ROWS; row += LOADED_ROWS) {
            const bool wanted = first_key + row >= task.keys.first && first_key + row < task.keys.end;
            const int key_slot = wanted && task.gathered_row >= 0
                                     ? ts_key_slot(&pass.batch, span, task.gathered_row, first_key + row)
                                     : first_slot + row;
            slot.template start_row<Head::CACHED>(row, pass.key_at<Head>(key_slot, task.kv_head), wanted);
        }
        if constexpr (HAS_COPIER) {
            finish_copies();
            fence_for_async_path();
        }
        publish(at);
    }
};

} // namespace ts_cuda
