// The consumers of a warp-specialised GEMM. Each warp multiplies a strip of weights by some octets of input rows.
#pragma once

#include "kernels/cuda/core/wgmma.cuh"
#include "kernels/cuda/gemm/dequant.cuh"
#include "kernels/cuda/gemm/epilogue.cuh"

#include <type_traits>

namespace ts_cuda {

template <gemm_kind KIND> struct consumer {
    static constexpr int UNITS = KIND.units, OCTETS = KIND.octets, FRAGMENTS = KIND.fragments();
    static constexpr tile_format FORMAT = {KIND.encoding};
    static constexpr int RUN = FORMAT.run_chunks();
    static constexpr int TILE_BYTES = FORMAT.tile_bytes();
    static constexpr int STRIP_BANDS = UNITS * UNIT_ROWS / FORMAT.band_rows();

    static constexpr bool CAN_SHARE = KIND.most_sharers() > 1;
    using Chunk = std::conditional_t<KIND.encoding == TS_PLAIN, bf16_chunk<UNITS>, quantised_chunk<KIND.encoding>>;
    using sums = float4[UNITS][OCTETS];

    const tiled_gemm &job;
    const int sharer, strip;
    gemm_cursor at;
    int weight_offset, input_offset; // bytes from a slot's start to the first that this thread reads
    int out_rows[(OCTETS + 3) / 4];  // of the work's rows, a lane each
    float2 factors[UNITS];           // of the task's weight rows, asked for early to hide the wait

    __device__ consumer(const tiled_gemm &job, int warp)
        : job(job), sharer(CAN_SHARE ? warp / job.shape.strips : 0), strip(warp - sharer * job.shape.strips),
          at(job.shape) {
        const int lane = threadIdx.x % WARP;
        const int row = ts_min(lane % OCTET, job.shape.input_rows - 1);
        weight_offset = kept(strip * STRIP_BANDS * job.shape.band_bytes + sharer * RUN * TILE_BYTES + lane * 16);
        const int panel = job.shape.weight_bytes + sharer * RUN / 2 * panel_bytes();
        input_offset =
            KIND.uses_wgmma ? kept_uniform(panel) : kept(panel + row * PANEL_ROW_BYTES + ((lane / OCTET) ^ row) * 16);
    }

    __device__ int panel_bytes() const {
        return (OCTETS == 1 ? job.shape.input_rows : OCTETS * OCTET) * PANEL_ROW_BYTES;
    }

    __device__ int first_unit(const gemm_task &task) const {
        return task.first_unit + strip * UNITS;
    }

    // Rows that the task lacks are multiplied as whatever the slot holds, and their sums are never written.
    template <int USED_OCTETS> __device__ void add_chunk(sums &sum, uint32_t slot, int chunk) const {
        const Chunk weights(slot + weight_offset + chunk * TILE_BYTES, job.shape.band_bytes);
        const uint32_t inputs = slot + (input_offset ^ ((chunk & 1) * CHUNK_BYTES)) + (chunk >> 1) * panel_bytes();
        uint4 fragments[2][UNITS];
#pragma unroll
        for (int i = 0; i < 2 * UNITS; i++) {
            fragments[i % 2][i / 2] = weights.fragment(i / 2, i % 2);
        }
        if constexpr (KIND.uses_wgmma) {
            pin(fragments[0]);
            pin(fragments[1]);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < 2 * UNITS; i++) {
                wgmma(sum[i % UNITS], fragments[i / UNITS][i % UNITS], describe_operand(inputs) + i / UNITS * 2);
            }
            wgmma_commit();
            wgmma_wait<1>();
        } else {
#pragma unroll
            for (int octet = 0; octet != USED_OCTETS; octet++) {
                const uint4 in = load_matrices(inputs + octet * OCTET * PANEL_ROW_BYTES);
#pragma unroll
                for (int unit = 0; unit < UNITS; unit++) {
                    mma(sum[unit][octet], fragments[0][unit], in.x, in.y);
                    mma(sum[unit][octet], fragments[1][unit], in.z, in.w);
                }
            }
        }
    }

    // Waits for the next slot, lets `use` have its address, and gives it back.
    template <typename Use> __device__ void take_slot(Use use) {
        const uint32_t slot = at.address();
        at.filled().await(at.parity);
        if constexpr (KIND.uses_wgmma) {
            fence_for_async_path();
        }
        use(slot);
        if constexpr (!KIND.uses_wgmma) {
            fence_for_async_path(); // with wgmma the reads are known to be over, since their products are
        }
        at.emptied().arrive_for_warp();
        at.advance();
    }

    __device__ static void await_sums(sums &sum) {
        if constexpr (KIND.uses_wgmma) {
            wgmma_wait();
#pragma unroll
            for (auto &unit : sum) {
                pin(unit);
            }
        }
    }

    // Only a split's last fill can lack some of the warp's run.
    template <int USED_OCTETS> __device__ void add_split(sums &sum, const gemm_task &task, int first_split) {
        int left = task.member.inputs / CHUNK - (first_split + sharer) * RUN;
        await_sums(sum);
#pragma unroll 1
        for (; left >= RUN; left -= job.shape.splits * RUN) {
            take_slot([&](uint32_t slot) {
#pragma unroll
                for (int chunk = 0; chunk < RUN; chunk++) {
                    add_chunk<USED_OCTETS>(sum, slot, chunk);
                }
                await_sums(sum);
            });
        }

        if (left + sharer * RUN > 0) {
            take_slot([&](uint32_t slot) {
#pragma unroll 1
                for (int chunk = 0; chunk < left; chunk++) {
                    add_chunk<USED_OCTETS>(sum, slot, chunk);
                    await_sums(sum);
                }
            });
        }
    }

    // An expert seldom has as many rows as a task could take. Where it has many, a warp whose strip is beyond its
    // weights leaves the tensor cores to the others.
    template <int MOST = OCTETS> __device__ void add_used_octets(sums &sum, const gemm_task &task, int first_split) {
        if constexpr (FORMAT.skips_octets() && !KIND.uses_wgmma && MOST == OCTETS && OCTETS >= 4) {
            if (first_unit(task) * UNIT_ROWS >= task.member.rows) {
                add_split<0>(sum, task, first_split);
                return;
            }
        }
        if constexpr (FORMAT.skips_octets() && !KIND.uses_wgmma && MOST > 1) {
            if (task.rows.count <= (MOST - 1) * OCTET) {
                add_used_octets<MOST - 1>(sum, task, first_split);
                return;
            }
        }
        add_split<MOST>(sum, task, first_split);
    }

    // Of a strip's sharers, one keeps each fragment's total.
    __device__ bool keeps(int fragment) const {
        return !CAN_SHARE || (fragment & (job.shape.sharers - 1)) == sharer;
    }

    __device__ void add_to_totals(sums &total, const sums &sum) const {
        if (!CAN_SHARE || job.shape.sharers == 1) {
#pragma unroll
            for (int i = 0; i < FRAGMENTS; i++) {
                total[i / OCTETS][i % OCTETS] = total[i / OCTETS][i % OCTETS] + sum[i / OCTETS][i % OCTETS];
            }
            return;
        }
        constexpr int MEETING = 1;
        float4 *by_sharer = &shared_at<float4>(at.ring + GEMM_HEADER_BYTES) +
                            strip * job.shape.sharers * FRAGMENTS * WARP + threadIdx.x % WARP;
        sync_named(MEETING, CONSUMER_WARPS * WARP); // the last sums have been read
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            by_sharer[(sharer * FRAGMENTS + i) * WARP] = sum[i / OCTETS][i % OCTETS];
        }
        sync_named(MEETING, CONSUMER_WARPS * WARP);
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            float4 &own = total[i / OCTETS][i % OCTETS];
#pragma unroll 1
            for (int other = 0; keeps(i) && other < job.shape.sharers; other += 2) {
                own = own + by_sharer[(other * FRAGMENTS + i) * WARP] + by_sharer[((other + 1) * FRAGMENTS + i) * WARP];
            }
        }
    }

    // Calls visit(unit in the strip, octet, the octet's rows of `out`, total) for the fragments that hold results.
    template <typename Visit>
    __device__ void for_each_result(const gemm_task &task, const sums &total, Visit visit) const {
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            if (octet > 0 && octet * OCTET >= task.rows.count) {
                break;
            }
            const int holder = octet % 4 * OCTET + threadIdx.x % 4 * 2;
            const int2 rows = {__shfl_sync(ALL_LANES, out_rows[octet / 4], holder),
                               __shfl_sync(ALL_LANES, out_rows[octet / 4], holder + 1)};
#pragma unroll
            for (int unit = 0; unit < UNITS; unit++) {
                if (keeps(unit * OCTETS + octet)) {
                    visit(unit, octet, rows, total[unit][octet]);
                }
            }
        }
    }

    template <output_way WAY> __device__ void write(const gemm_task &task, const sums &total) const {
        for_each_result(task, total, [&](int unit, int, int2 rows, float4 sum) {
            unit_writer<WAY>(job, task, first_unit(task) + unit)
                .write(rows, sum, with_sum_factor(KIND.encoding, factors[unit]));
        });
    }

    __device__ void finish(const gemm_task &task, const sums &total) const {
        if (job.shape.is_spread) {
            for_each_result(task, total, [&](int unit, int octet, int2, float4 sum) {
                spread_sums(job, task.work_index, first_unit(task) + unit, octet)[task.first_split * WARP] = sum;
            });
        } else if (job.way == output_way::bf16_pairs) {
            write<output_way::bf16_pairs>(task, total);
        } else if (job.way == output_way::f32_pairs) {
            write<output_way::f32_pairs>(task, total);
        } else if (job.way == output_way::bf16_gated) {
            write<output_way::bf16_gated>(task, total);
        } else {
            write<output_way::any>(task, total);
        }
    }

    __device__ void run(pdl_state pdl) {
        const auto begin_work = [&](const gemm_task &task) {
#pragma unroll
            for (int i = 0; i < (OCTETS + 3) / 4; i++) {
                out_rows[i] = job.out_row_or_none(task.rows, i * WARP + threadIdx.x % WARP);
            }
        };
        for_each_task<OCTETS>(job, pdl, true, begin_work, [&](const gemm_task &task) {
#pragma unroll
            for (int unit = 0; unit < UNITS; unit++) {
                factors[unit] = factors_of(KIND.encoding, task.member, first_unit(task) + unit);
            }
            sums total = {};
            if constexpr (KIND.has_one_split) {
                add_used_octets(total, task, task.first_split);
            } else {
                for (int split = task.first_split; split < task.end_split; split += job.shape.sharers) {
                    sums sum = {};
                    add_used_octets(sum, task, split);
                    add_to_totals(total, sum);
                }
            }
            finish(task, total);
        });
    }
};

} // namespace ts_cuda
