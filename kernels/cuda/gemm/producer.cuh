// The producers of a warp-specialised, persistent GEMM: one warp fills the block's ring with weights, and one with
// inputs. Every warp walks through the block's tasks by itself, so that they share nothing but the ring. A fill takes
// only a few hundred cycles, and a lone warp issues an instruction every four or so, so these loops are kept bare.
#pragma once

#include "kernels/cuda/core/tma.cuh"
#include "kernels/cuda/gemm/geometry.cuh"

namespace ts_cuda {

// Pairs are neighbouring outputs that are aligned for one store.
enum class output_way {
    bf16_pairs,
    f32_pairs,
    bf16_gated,
    any
};

struct tiled_gemm : gemm {
    gemm_geometry shape;
    int first_block;        // of the launch, which may have two GEMMs
    bool knows_tasks_ahead; // they can be read before the kernel begins
    bool streams;           // no weight is read twice, so none need stay in L2
    output_way way;
    float4 *partial_sums; // if spread: [work][unit][octet][split][lane]
};

// For a kind that uses TMA.
struct mapped_gemm : tiled_gemm {
    CUtensorMap inputs;
};

struct gemm_ring {
    mbarrier filled[MOST_SLOTS], emptied[MOST_SLOTS];

    // By the block's first warp, before a barrier of the block.
    __device__ void init(bool uses_tma, int consumers) {
        if (threadIdx.x < MOST_SLOTS) {
            filled[threadIdx.x].init((uses_tma ? 1 : WARP) + BULK_COPY_ARRIVALS);
            emptied[threadIdx.x].init(consumers * WARP_ARRIVALS);
            fence_for_async_path();
        }
    }
};
static_assert(sizeof(gemm_ring) <= GEMM_HEADER_BYTES);

// A warp's place in the ring, which starts the block's shared memory.
struct gemm_cursor : ring_cursor {
    const gemm_geometry &shape;
    const uint32_t ring = kept_uniform(shared_address(&dynamic_shared<gemm_ring>()));

    __device__ explicit gemm_cursor(const gemm_geometry &shape) : shape(shape) {}

    __device__ uint32_t address() const {
        return ring + shape.first_slot + slot * shape.slot_bytes;
    }

    __device__ mbarrier &filled() const {
        return shared_at<mbarrier>(ring + slot * sizeof(mbarrier));
    }

    __device__ mbarrier &emptied() const {
        return shared_at<mbarrier>(ring + (MOST_SLOTS + slot) * sizeof(mbarrier));
    }

    __device__ void advance() {
        ring_cursor::advance(shape.slots);
    }
};

// Some strips of one member against some rows, for some splits.
struct gemm_task {
    int work_index;
    work rows;
    ts_member member;
    int first_unit;
    int first_split, end_split;
};

// Unless the geometry has `works_together`, a block takes neighbouring tasks, so that it seldom changes its work.
// `begin_work` is called when it does. The kernel begins as late as it can: before the first `run` if that `must_wait`,
// or before the tasks are read if it has to.
template <int OCTETS, typename BeginWork, typename Run>
__device__ void for_each_task(const tiled_gemm &job, pdl_state pdl, bool must_wait, BeginWork begin_work, Run run) {
    if (!job.knows_tasks_ahead) {
        pdl.wait();
        must_wait = false;
    }
    const gemm_geometry &shape = job.shape;
    const uint32_t per_work = shape.tasks_per_work;
    const uint32_t works = job.is_routed() ? *job.experts.work_count : shape.works;
    const uint32_t tasks = works * per_work;
    const uint32_t block = blockIdx.x - job.first_block;
    const uint32_t each = tasks / shape.blocks;
    const uint32_t extra = tasks % shape.blocks;
    const uint32_t together = OCTETS >= LEAST_OCTETS_TOGETHER ? shape.works_together : 0;
    uint32_t index = together > 0 ? block : block * each + min(block, extra);
    gemm_task task;
    for (int left = each + int{block < extra}; left > 0;) {
        uint32_t within = index % per_work;
        uint32_t end = per_work;
        task.work_index = index / per_work;
        if (together > 0) {
            const uint32_t first_work = task.work_index / shape.works_together * together;
            const uint32_t band_works = min(together, works - first_work);
            within = (index - first_work * per_work) / band_works;
            task.work_index = first_work + (index - first_work * per_work) % band_works;
            end = within + 1;
        }
        index += together > 0 ? shape.blocks : end - within;
        task.rows = job.work_at(task.work_index, shape.task_rows);
        task.member = ts_member_of(&job.matrix, task.rows.member);
        begin_work(task);
        if (must_wait) {
            pdl.wait();
            must_wait = false;
        }
        for (; within < end && left > 0; within++, left--) {
            task.first_unit = (shape.is_spread ? within >> (__ffs(shape.splits) - 1) : within) * shape.task_units;
            task.first_split = shape.is_spread ? within & (shape.splits - 1) : 0;
            task.end_split = shape.is_spread ? task.first_split + 1 : shape.splits;
            if (task.first_unit * UNIT_ROWS < task.member.rows) {
                run(task);
            }
        }
    }
    if (must_wait) {
        pdl.wait();
    }
}

// Calls fill(first chunk, chunks) for each of the task's fills, once `at` is a free slot. A fill holds a run of each of
// `sharers` neighbouring splits.
template <ts_encoding ENCODING, typename Fill>
__device__ void fill_slots(const gemm_task &task, gemm_cursor &at, Fill fill) {
    constexpr int RUN = tile_format{ENCODING}.run_chunks();
    const int chunks = task.member.inputs / CHUNK;
    for (int split = task.first_split; split < task.end_split; split += at.shape.sharers) {
#pragma unroll 1
        for (int chunk = split * RUN; chunk < chunks; chunk += at.shape.splits * RUN, at.advance()) {
            at.emptied().await(at.parity ^ 1);
            fill(chunk, ts_min(at.shape.sharers * RUN, chunks - chunk));
        }
    }
}

// from + octets, in the one instruction that C++ does not give.
__device__ inline const uint4 *octets_after(const uint4 *from, uint32_t octets) {
    const uint4 *sum;
    asm("mad.wide.u32 %0, %1, 16, %2;" : "=l"(sum) : "r"(octets), "l"(from));
    return sum;
}

template <ts_encoding ENCODING, int OCTETS> __device__ void produce_weights(const tiled_gemm &job, pdl_state pdl) {
    constexpr int TILE_BYTES = tile_format{ENCODING}.tile_bytes();
    constexpr int BAND_UNITS = tile_format{ENCODING}.band_rows() / UNIT_ROWS;
    gemm_cursor at(job.shape);
    const auto run = [&](const gemm_task &task) {
        const uint32_t band_stride = task.member.inputs / CHUNK * TILE_BYTES;
        const int bands = ts_min(job.shape.task_units, task.member.rows / UNIT_ROWS - task.first_unit) / BAND_UNITS;
        const char *from = task.member.values + size_t(task.first_unit / BAND_UNITS) * band_stride;
        fill_slots<ENCODING>(task, at, [&](int chunk, int chunks) {
            start_bulk_copies({at.address(), job.shape.band_bytes, from + chunk * TILE_BYTES, band_stride, bands,
                               chunks * TILE_BYTES},
                              job.streams, at.filled());
        });
    };
    for_each_task<OCTETS>(
        job, pdl, false, [](const gemm_task &) {}, run);
    finish_copies();
}

// A slot's inputs lie in panels of two chunks, [panel][row][8 octets], with each octet's place XORed with
// its row's number against bank conflicts. Eight lanes copy a row of a panel.
template <ts_encoding ENCODING, int OCTETS> __device__ void produce_inputs(const tiled_gemm &job, pdl_state pdl) {
    constexpr int ROWS_AT_ONCE = WARP / 8;
    constexpr int PASSES = OCTETS * OCTET / ROWS_AT_ONCE;
    constexpr int PANELS_AT_ONCE = OCTETS <= 2 ? 4 / OCTETS : 1;
    const int row = threadIdx.x % WARP / 8;
    const int part = threadIdx.x % 8;
    const int own_offset = kept(job.shape.weight_bytes + row * PANEL_ROW_BYTES + (part ^ row) * 16);
    gemm_cursor at(job.shape);
    int starts[PASSES]; // of this lane's rows, in octets; negative for one that the work lacks
    const auto begin_work = [&](const gemm_task &task) {
        constexpr int LANE_ROWS = (OCTETS * OCTET + WARP - 1) / WARP;
#pragma unroll
        for (int i = 0; i < LANE_ROWS; i++) {
            const int index = i * WARP + threadIdx.x % WARP;
            const int start = index < task.rows.count ? int(job.in_offset(task.rows, index) / OCTET) : -1;
#pragma unroll
            for (int pass = 0; pass < WARP / ROWS_AT_ONCE && i * WARP / ROWS_AT_ONCE + pass < PASSES; pass++) {
                starts[i * WARP / ROWS_AT_ONCE + pass] = __shfl_sync(ALL_LANES, start, pass * ROWS_AT_ONCE + row);
            }
        }
    };
    const auto fill = [&](int chunk, int chunks) {
        const uint4 *from = static_cast<const uint4 *>(job.in.data) + chunk * (CHUNK / OCTET) + part;
        uint32_t to = at.address() + own_offset;
#pragma unroll 1
        for (int left = chunks; left > 0; left -= 2 * PANELS_AT_ONCE, from += 8 * PANELS_AT_ONCE) {
#pragma unroll
            for (int panel = 0; panel < PANELS_AT_ONCE; panel++, to += job.shape.input_rows * PANEL_ROW_BYTES) {
                const bool has_columns = 2 * panel + part / 4 < left;
#pragma unroll
                for (int pass = 0; pass < PASSES; pass++) {
                    start_copy_if(has_columns && starts[pass] >= 0,
                                  (to ^ (pass % 2 * ROWS_AT_ONCE * 16)) + pass * ROWS_AT_ONCE * PANEL_ROW_BYTES,
                                  octets_after(from, starts[pass]) + 8 * panel);
                }
            }
        }
        at.filled().arrive_after_copies();
    };
    // A lone row, as most experts have, is copied four panels at a time.
    const auto run_lone_row = [&](const gemm_task &task) {
        const int lane = threadIdx.x % WARP;
        const int panel_bytes = job.shape.input_rows * PANEL_ROW_BYTES;
        const uint4 *from = octets_after(static_cast<const uint4 *>(job.in.data), kept_uniform(starts[0])) + lane;
        const int offset = job.shape.weight_bytes + row * panel_bytes + part * 16;
        fill_slots<ENCODING>(task, at, [&](int chunk, int chunks) {
#pragma unroll
            for (int i = 0; i < tile_format{ENCODING}.run_chunks(); i++) {
                start_copy_if(i * WARP + lane < chunks * (CHUNK / OCTET), at.address() + offset + 4 * i * panel_bytes,
                              from + chunk * (CHUNK / OCTET) + i * WARP);
            }
            at.filled().arrive_after_copies();
        });
    };
    for_each_task<OCTETS>(job, pdl, true, begin_work, [&](const gemm_task &task) {
        if (OCTETS == 1 && task.rows.count == 1) {
            run_lone_row(task);
        } else {
            fill_slots<ENCODING>(task, at, fill);
        }
    });
    finish_copies();
}

// The same layout, for a kind that uses TMA: a fill is one panel, which one instruction loads.
template <int OCTETS> __device__ void produce_mapped_inputs(const mapped_gemm &job, pdl_state pdl) {
    static_assert(tile_format{TS_PLAIN}.run_chunks() == 2);
    gemm_cursor at(job.shape);
    const bool is_chosen = is_elected();
    if (is_chosen) {
        prefetch_map(job.inputs);
    }
    const auto run = [&](const gemm_task &task) {
        const int first_panel = task.rows.member * job.in_step / (2 * CHUNK);
        fill_slots<TS_PLAIN>(task, at, [&](int chunk, int) {
            if (is_chosen) {
                start_tile_copy(at.address() + job.shape.weight_bytes, job.inputs, task.rows.first,
                                first_panel + chunk / 2, OCTETS * OCTET * PANEL_ROW_BYTES, at.filled());
            }
            at.filled().arrive_if(is_chosen);
            __syncwarp();
        });
    };
    for_each_task<OCTETS>(
        job, pdl, true, [](const gemm_task &) {}, run);
}

} // namespace ts_cuda
