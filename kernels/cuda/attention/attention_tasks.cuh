// The tile scheduler of persistent split-KV attention, which runs on the device. A task is up to QUERIES queries of one
// sequence and one KV head, against one split, or several if there is work enough. Tasks are numbered with the longest
// splits first, so that the blocks finish together, and with the readers of the same keys side by side, so that they
// share them in L2. One warp of a block finds its tasks.
#pragma once

#include "kernels/cuda/attention/attention.cuh"

namespace ts_cuda {

template <int QUERIES, int KEYS> struct far_task {
    int tiles; // of KEYS keys each; 0 when the block has no more tasks
    int first_key;
    int first_split, split_shift; // key k lies in split first_split + (k >> split_shift)
    int first_number;             // of query 0, in the pass
    int kv_head, span;
    int first_row, first_head; // of query 0; the head is among those of its KV head
    int end_query;             // after the last
    ts_key_range keys;         // that any of the queries sees
    int gathered_row;          // whose ancestors they are, where they go beyond the prefix
    // What each query sees: it starts x keys after `first_key`, and ends y before `keys.end`. An x of -1 means that the
    // query takes no part.
    short2 seen[QUERIES];

    __device__ bool includes(int query) const {
        return seen[query].x >= 0;
    }

    __device__ int last_of_split(int tile) const {
        const int last_key = (first_key + tile * KEYS) | ((1 << split_shift) - 1);
        return ts_min(uint32_t(last_key - first_key) / KEYS, tiles - 1);
    }

    __device__ int split_of(int tile) const {
        return first_split + ((first_key + tile * KEYS) >> split_shift);
    }

    // For the split that holds the tile.
    __device__ partial_place place_of(int tile, int upper_query) const {
        return {split_of(tile), first_number + upper_query, includes(upper_query), includes(upper_query + 8)};
    }

    // Counted from the tile's first key.
    __device__ ts_key_range seen_in(int tile, int query) const {
        const short2 range = seen[query];
        return {range.x - tile * KEYS, keys.end - first_key - range.y - tile * KEYS};
    }
};

// Starts bringing a task's first keys into L2, from `first_tile` on, if its tiles are contiguous. A lane takes a tile.
template <typename Head, int QUERIES, int KEYS>
__device__ void prefetch_keys(const attention_pass &pass, const far_task<QUERIES, KEYS> &task, int first_tile) {
    constexpr int MOST_TILES = SHORTEST_SPLIT / KEYS;
    const int lane = threadIdx.x % WARP;
    if (lane >= first_tile && lane < ts_min(task.tiles, MOST_TILES) && pass.shape.kv_heads == 1) {
        const int slot = ts_slot(pass.batch.pages, &pass.batch.spans[task.span], task.first_key + lane * KEYS);
        prefetch(pass.key_at<Head>(slot, 0), ((KEYS - 1) * pass.cache.stride + Head::CACHED) * sizeof(uint16_t));
    }
}

// A span's tasks of one grade.
struct span_tasks {
    int first_query, end_query; // counted from the pass's first row
    int blocks;                 // of those, for a task each
    int first_key, stretches;   // of `stretch_keys` each, a power of two

    __device__ span_tasks(const attention_pass &pass, const ts_span &span, int grade, int stretch_keys) {
        const int first_row = ts_max(span.first_row, pass.first_row);
        const int end_row = ts_max(first_row, ts_min(span.first_row + span.rows, pass.end_row));
        first_query = (first_row - pass.first_row) * pass.heads_per_kv;
        end_query = (end_row - pass.first_row) * pass.heads_per_kv;
        blocks = uint32_t(end_query - first_query + pass.task_queries - 1) / uint32_t(pass.task_queries);
        first_key = ts_max(ts_visible_keys(&pass, &span, span.prefix).first, first_key_of_grade(grade)) & -stretch_keys;
        const int end_key =
            ts_min(span.prefix + span.earlier_nodes + span.rows - NEAR_KEYS, first_key_of_grade(grade + 1));
        stretches = (ts_max(end_key - first_key, 0) + stretch_keys - 1) >> (__ffs(stretch_keys) - 1);
    }
};

// Lives in shared memory, and only ever moves on to later tasks.
template <int QUERIES, int KEYS> struct task_finder {
    static constexpr int LANE_QUERIES = QUERIES / WARP;
    static constexpr int NO_ROW = INT32_MAX;
    static constexpr int SHALLOW = -1;

    int grade, first_span, tasks_before; // the WARP spans in hand, and the number of their first task of that grade
    int index;                           // of the task in hand
    // A node that is deeper than NEAR_KEYS has far keys of its own, and so gets a run of the task to itself. This is
    // the row whose run comes next: SHALLOW for all the others together, or NO_ROW if the task is done.
    int next_run;
    int least_keys; // in a task, unless its queries see fewer

    // The first run of the block's first task, if that has keys. This reads only the batch's layout.
    __device__ bool find_first(const attention_pass &pass, far_task<QUERIES, KEYS> &out) {
        if (threadIdx.x % WARP == 0) {
            *this = {pass.top_grade, 0, 0, int(blockIdx.x), SHALLOW, pass.folds ? TS_MAX_TUNED_CONTEXT : split_keys(0)};
        }
        __syncwarp();
        if (pass.has_many_tasks && !pass.folds) {
            choose_least_keys(pass);
        }
        return describe_run(pass, out);
    }

    __device__ void find_next(const attention_pass &pass, far_task<QUERIES, KEYS> &out) {
        do {
            if (next_run == NO_ROW) {
                __syncwarp();
                if (threadIdx.x % WARP == 0) {
                    index = gridDim.x + atomicAdd(pass.tasks_taken, 1);
                    next_run = SHALLOW;
                }
                __syncwarp();
            }
        } while (!describe_run(pass, out));
    }

  private:
    // Every task loads its queries anew, which takes as long as QUERY_KEYS keys do, but long ones share out less
    // evenly.
    __device__ void choose_least_keys(const attention_pass &pass) {
        constexpr int QUERY_KEYS = 96;
        constexpr float UNEVENNESS = 0.2F; // by which a task of short splits outlasts one of long ones
        const int lane = threadIdx.x % WARP;
        float keys = 0.0F;
        for (int index = lane; index < pass.batch.span_count; index += WARP) {
            const ts_span &span = pass.batch.spans[index];
            const int middle = span.prefix + (span.is_tree ? 0 : span.rows / 2);
            const ts_key_range far = far_keys(ts_visible_keys(&pass, &span, middle));
            keys += float(span_tasks(pass, span, 0, split_keys(0)).blocks) * float(far.end - far.first);
        }
        const float each = __fdividef(reduce_lanes(keys, add{}) * float(pass.shape.kv_heads), float(gridDim.x));
        const int candidate = ts_min(split_keys(lane % 8), first_key_of_grade(1));
        const float time = ceilf(__fdividef(each, float(candidate))) * float(candidate + QUERY_KEYS) +
                           (pass.top_grade > 0 ? UNEVENNESS * float(candidate) : 0.0F);
        const uint32_t least_time = __reduce_min_sync(ALL_LANES, __float_as_uint(time));
        if (lane == __ffs(__ballot_sync(ALL_LANES, __float_as_uint(time) == least_time)) - 1) {
            least_keys = candidate;
        }
        __syncwarp();
    }

    __device__ int task_keys() const {
        return ts_max(least_keys, split_keys(grade));
    }

    // The span that task `index` belongs to, and the task's number within it; or span -1.
    __device__ int2 locate(const attention_pass &pass) {
        const int lane = threadIdx.x % WARP;
        while (grade >= 0) {
            int count = 0;
            if (first_span + lane < pass.batch.span_count) {
                const span_tasks tasks(pass, pass.batch.spans[first_span + lane], grade, task_keys());
                count = tasks.blocks * tasks.stretches * pass.shape.kv_heads;
            }
            int end = count;
            for (int distance = 1; distance < WARP; distance *= 2) {
                const int earlier = __shfl_up_sync(ALL_LANES, end, distance);
                end += lane >= distance ? earlier : 0;
            }
            end += tasks_before;
            const int owner = __ffs(__ballot_sync(ALL_LANES, index < end)) - 1;
            if (owner >= 0) {
                return {first_span + owner, index - __shfl_sync(ALL_LANES, end - count, owner)};
            }
            __syncwarp();
            if (lane == WARP - 1) {
                const bool more_spans = first_span + WARP < pass.batch.span_count;
                tasks_before = end;
                first_span = more_spans ? first_span + WARP : 0;
                grade -= int{!more_spans};
            }
            __syncwarp();
        }
        return {-1, 0};
    }

    // Returns false if the run has no keys, and leaves `next_run` at the one after.
    __device__ bool describe_run(const attention_pass &pass, far_task<QUERIES, KEYS> &out) {
        const int lane = threadIdx.x % WARP;
        const int2 place = locate(pass);
        if (place.x < 0) {
            if (lane == 0) {
                out.tiles = 0;
            }
            __syncwarp();
            return true;
        }
        const ts_span &span = pass.batch.spans[place.x];
        const span_tasks tasks(pass, span, grade, task_keys());
        // A chain's last queries see the most keys, so they go first.
        const bool by_head = pass.heads_in_turn;
        const int block = (by_head ? place.y : place.y / pass.shape.kv_heads) % tasks.blocks;
        const int first_query =
            tasks.first_query + (span.is_tree ? block : tasks.blocks - 1 - block) * pass.task_queries;
        const int end_query = ts_min(tasks.end_query, first_query + pass.task_queries);
        const int kv_head = (by_head ? place.y / tasks.blocks : place.y) % pass.shape.kv_heads;
        const int first_key = tasks.first_key + place.y / tasks.blocks / pass.shape.kv_heads * task_keys();

        ts_key_range seen[LANE_QUERIES];
        ts_key_range keys = {INT32_MAX, 0};
        int later_run = NO_ROW;
#pragma unroll
        for (int i = 0; i < LANE_QUERIES; i++) {
            const int query = first_query + i * WARP + lane;
            const int row = pass.first_row + ts_min(query, tasks.end_query - 1) / pass.heads_per_kv;
            const ts_key_range far = far_keys(ts_visible_keys(&pass, &span, pass.batch.rows[row].position));
            seen[i] = {ts_max(far.first, first_key), ts_min(far.end, first_key + task_keys())};
            const bool sees_any = query < end_query && seen[i].first < seen[i].end;
            const int run = span.is_tree && seen[i].end > span.prefix + 1 ? row : SHALLOW;
            later_run = sees_any && run > next_run ? ts_min(later_run, run) : later_run;
            if (sees_any && run == next_run) {
                keys = {ts_min(keys.first, seen[i].first), ts_max(keys.end, seen[i].end)};
            } else {
                seen[i] = {0, 0};
            }
        }
        keys = {__reduce_min_sync(ALL_LANES, keys.first), __reduce_max_sync(ALL_LANES, keys.end)};
        later_run = __reduce_min_sync(ALL_LANES, later_run);
        const int start = keys.first & -KEYS;
#pragma unroll
        for (int i = 0; i < LANE_QUERIES; i++) {
            out.seen[i * WARP + lane] = seen[i].end > 0
                                            ? make_short2(short(seen[i].first - start), short(keys.end - seen[i].end))
                                            : make_short2(-1, 0);
        }
        __syncwarp();
        if (lane == 0) {
            out.tiles = ts_ceil_div(keys.end - start, KEYS);
            out.first_key = start;
            out.split_shift = __ffs(split_keys(grade)) - 1;
            out.first_split = split_of_key(first_key) - (first_key >> out.split_shift);
            out.first_number = pass.query_number(kv_head, first_query);
            out.kv_head = kv_head;
            out.span = place.x;
            out.first_row = pass.first_row + first_query / pass.heads_per_kv;
            out.first_head = first_query % pass.heads_per_kv;
            out.end_query = end_query - first_query;
            out.keys = keys;
            out.gathered_row = next_run;
            next_run = later_run;
        }
        __syncwarp();
        return keys.end > 0;
    }
};

} // namespace ts_cuda
