// The producer of warp-specialised attention. Four warps fill a ring with the block's tasks: for each, a slot of
// queries and then its tiles of keys. The slot after the last task holds nothing, and says that the block is done. One
// warp finds the tasks, and three load.
#pragma once

#include "kernels/cuda/attention/attention_tasks.cuh"
#include "kernels/cuda/core/tma.cuh"

namespace ts_cuda {

// The tensor map of a pass's cache, with which TMA loads whole tiles.
struct mapped_pass : attention_pass {
    CUtensorMap pages;

    // Fails the device's queue, and returns false, if the driver cannot map it.
    bool map_cache(ts_device *device, int tile_keys) {
        const int width = ts_cached_head_width(&shape);
        if (!map_panels(pages, cache, uint64_t{1} << 31, width * shape.kv_heads, tile_keys, width / 64)) {
            ts_device_fail(device, TS_INTERNAL, "the driver cannot map the cache for attention");
            return false;
        }
        return true;
    }
};

template <typename Head, int QUERIES, int ROWS, int SLOTS> struct far_ring {
    // A task takes two slots or more, so its record is free again before it is needed for another.
    static constexpr int RECORDS = SLOTS <= 4 ? 4 : 8;
    static_assert(SLOTS <= 8 && QUERIES * Head::KEY <= ROWS * Head::CACHED);
    using task_type = far_task<QUERIES, ROWS>;
    using tile = panels<ROWS, Head::CACHED>;

    mbarrier filled[SLOTS], emptied[SLOTS];
    mbarrier found, wanted;   // the next task, by the finder and by the loaders
    task_type tasks[RECORDS]; // in turn; each may be read once its slot of queries is filled
    task_finder<QUERIES, ROWS> finder;
    bool has_first; // the block's first task had keys, so none need be taken before the kernel begins

    // By the whole block, whose last warp is the finder.
    __device__ void prepare(const attention_pass &pass, int emptying_warps) {
        if (threadIdx.x < SLOTS) {
            filled[threadIdx.x].init(LOADERS + 1);
            emptied[threadIdx.x].init(emptying_warps * WARP_ARRIVALS);
            fence_for_async_path();
        }
        if (threadIdx.x == 0) {
            found.init(WARP);
            wanted.init(LOADERS);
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

    // By the block's last WARPGROUP_THREADS threads. With a mapped_pass, one thread starts each tile of which every key
    // is wanted, and the tiles suit wgmma. Queries beyond the first ROWS lie in the panels after those.
    template <typename Pass> __device__ void produce(const Pass &pass, tile *slots, pdl_state pdl) {
        if (threadIdx.x % WARPGROUP_THREADS >= LOADERS) {
            find_tasks(pass, pdl);
        } else {
            load_tasks(pass, slots, pdl);
        }
    }

  private:
    static constexpr int LOADERS = WARPGROUP_THREADS - WARP;
    static constexpr int LOADED_ROWS = LOADERS / 8; // at once
    // The next task is taken when this many tiles are still to load: late, so that it goes to a block that is nearly
    // free, but in time for it to be found before the ring runs dry.
    static constexpr int NOTICE_TILES = 2;

    __device__ void find_tasks(const attention_pass &pass, pdl_state pdl) {
        if (has_first) {
            prefetch_keys<Head>(pass, tasks[0], SLOTS - 1);
        } else {
            pdl.wait();
            finder.find_next(pass, tasks[0]);
        }
        for (int record = 0;; record = record_after(record)) {
            found.arrive_if(true);
            if (tasks[record].tiles == 0) {
                return;
            }
            wanted.await(record & 1); // the loaders have begun, so the count of tasks is this kernel's
            __syncwarp();
            finder.find_next(pass, tasks[record_after(record)]);
        }
    }

    template <typename Pass> __device__ void load_tasks(const Pass &pass, tile *slots, pdl_state pdl) {
        // The committed prefix was written before the batch was laid out, so its tiles need not wait for the queries.
        found.await(0);
        int loaded = 0;
        for (; loaded < ts_min(tasks[0].tiles, SLOTS - 1) &&
               tasks[0].first_key + (loaded + 1) * ROWS <= pass.batch.spans[tasks[0].span].prefix;
             loaded++) {
            load_keys(pass, tasks[0], loaded, {loaded + 1}, slots[loaded + 1]);
        }
        pdl.wait();
        ring_cursor at;
        for (int record = 0;; record = record_after(record), loaded = 0) {
            const task_type &task = tasks[record];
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
                    wanted.arrive_if(true);
                }
                if (index >= loaded) {
                    load_keys(pass, task, index, at, slots[at.slot]);
                }
            }
            found.await(~record & 1);
        }
    }

    // The plain arrival is what publishes the task's record.
    __device__ void publish(ring_cursor at) {
        filled[at.slot].arrive_after_copies();
        filled[at.slot].arrive_if(threadIdx.x % WARPGROUP_THREADS == 0);
    }

    // A query beyond the span is left as whatever the slot holds: its results reach no other's, and are not stored.
    __device__ static void start_queries(const attention_pass &pass, const task_type &task, tile &slot) {
        const int own = threadIdx.x % WARPGROUP_THREADS / 8;
        int row = task.first_row;
        int head = task.first_head + own;
#pragma unroll 1
        for (int query = own; query < task.end_query; query += LOADED_ROWS, head += LOADED_ROWS) {
            for (; head >= pass.heads_per_kv; head -= pass.heads_per_kv) {
                row++;
            }
            slot.template start_row<Head::KEY>(query % ROWS, pass.query_at<Head>(row, task.kv_head, head), true,
                                               query / ROWS * (Head::KEY / 64));
        }
    }

    // Keys that no query sees become zeros, whatever the cache holds there. A tile lies within one page.
    template <typename Pass>
    __device__ void load_keys(const Pass &pass, const task_type &task, int index, ring_cursor at, tile &slot) {
        static_assert(TS_PAGE_TOKENS % ROWS == 0);
        constexpr bool USES_TMA = std::is_same_v<Pass, mapped_pass>;
        const ts_span *span = &pass.batch.spans[task.span];
        const int first_key = task.first_key + index * ROWS;
        const int first_slot = ts_slot(pass.batch.pages, span, first_key);
        const int first_row = threadIdx.x % WARPGROUP_THREADS / 8;
        emptied[at.slot].await(at.parity ^ 1);
        if (task.gathered_row < 0 && first_key >= task.keys.first && first_key + ROWS <= task.keys.end) {
            if constexpr (USES_TMA) {
                if (threadIdx.x % WARPGROUP_THREADS == 0) {
                    start_tile_copy(shared_address(&slot), pass.pages, first_slot, task.kv_head * (Head::CACHED / 64),
                                    sizeof slot, filled[at.slot]);
                }
            } else {
                const uint16_t *from = pass.template key_at<Head>(first_slot + first_row, task.kv_head);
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
            slot.template start_row<Head::CACHED>(row, pass.template key_at<Head>(key_slot, task.kv_head), wanted);
        }
        if constexpr (USES_TMA) {
            finish_copies();
            fence_for_async_path();
        }
        publish(at);
    }
};

} // namespace ts_cuda
