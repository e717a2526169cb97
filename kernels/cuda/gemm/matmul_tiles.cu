// A persistent, warp-specialised GEMM for BF16 and quantised weights, with dequantisation and SwiGLU fused. A block
// stays for many tasks, and its ring of weights keeps memory busy from one to the next. With PDL, the first weights are
// fetched while earlier kernels still run.
#include "kernels/cuda/gemm/consumer.cuh"

#include <iterator>

namespace ts_cuda {
namespace {

template <int COUNT, typename Job = tiled_gemm> struct gemm_launch { Job jobs[COUNT]; };

template <int INDEX, int COUNT>
using launch_of = gemm_launch<COUNT, std::conditional_t<GEMM_KINDS[INDEX].uses_tma, mapped_gemm, tiled_gemm>>;

template <int INDEX, int COUNT>
__global__ void __launch_bounds__(GEMM_KINDS[INDEX].threads(), GEMM_KINDS[INDEX].resident)
    gemm_kernel(const __grid_constant__ launch_of<INDEX, COUNT> all, const pdl_state pdl) {
    constexpr gemm_kind KIND = GEMM_KINDS[INDEX];
    pdl.start();
    if constexpr (HAS_WGMMA || !KIND.uses_wgmma) {
        const auto &job = all.jobs[COUNT > 1 && blockIdx.x >= all.jobs[0].shape.blocks ? COUNT - 1 : 0];
        const int consumers = KIND.may_rest_warps() ? job.shape.strips * job.shape.sharers : CONSUMER_WARPS;
        dynamic_shared<gemm_ring>().init(KIND.uses_tma, consumers);
        __syncthreads();
        const int warp = kept_uniform(threadIdx.x / WARP);
        constexpr int PRODUCER_REGISTERS = KIND.uses_tma ? 40 : 56;
        if (warp < consumers) {
            if constexpr (KIND.moves_registers()) {
                take_registers<(504 - PRODUCER_REGISTERS) / 2>();
            }
            consumer<KIND>(job, warp).run(pdl);
            pdl.finish();
        } else {
            if constexpr (KIND.moves_registers()) {
                give_up_registers<PRODUCER_REGISTERS>();
            }
            if (warp == CONSUMER_WARPS + 1) {
                produce_weights<KIND.encoding, KIND.octets>(job, pdl);
            } else if (warp == CONSUMER_WARPS) {
                if constexpr (KIND.uses_tma) {
                    produce_mapped_inputs<KIND.octets>(job, pdl);
                } else {
                    produce_inputs<KIND.encoding, KIND.octets>(job, pdl);
                }
            }
        }
    }
}

constexpr int ADDING_WARPS = 4;

// Ends the spread GEMMs: a warp for each unit (x), work (y), and octet of each GEMM (z).
template <int COUNT>
__global__ void __launch_bounds__(ADDING_WARPS *WARP)
    split_k_reduce_kernel(const __grid_constant__ gemm_launch<COUNT> all, const pdl_state pdl) {
    pdl.start();
    const tiled_gemm &job = all.jobs[blockIdx.z % COUNT];
    gemm_task task;
    task.rows = job.work_at(ts_min(blockIdx.y, job.shape.works - 1), job.shape.task_rows);
    task.member = ts_member_of(&job.matrix, task.rows.member);
    const int unit = blockIdx.x * ADDING_WARPS + threadIdx.x / WARP;
    const int octet = blockIdx.z / COUNT;
    pdl.wait();
    if (!job.shape.is_spread || blockIdx.y >= job.shape.works || unit * UNIT_ROWS >= task.member.rows ||
        octet * OCTET >= task.rows.count) {
        return;
    }
    const float4 *splits = spread_sums(job, blockIdx.y, unit, octet);
    float4 sums[CONSUMER_WARPS];
#pragma unroll
    for (int split = 0; split < CONSUMER_WARPS; split++) {
        sums[split] = split < job.shape.splits ? splits[split * WARP] : float4{};
    }
    float4 total = {};
#pragma unroll
    for (const float4 &sum : sums) {
        total = total + sum;
    }
    const ts_encoding encoding = job.matrix.shape.format.encoding;
    const int index = octet * OCTET + threadIdx.x % 4 * 2;
    unit_writer<output_way::any>(job, task, unit)
        .write({job.out_row_or_none(task.rows, index), job.out_row_or_none(task.rows, index + 1)}, total,
               with_sum_factor(encoding, factors_of(encoding, task.member, unit)));
}

// Adds the tensor map of the inputs, for a kind that needs it.
template <int INDEX, int COUNT> launch_of<INDEX, COUNT> for_kind(ts_device *device, const gemm_launch<COUNT> &all) {
    if constexpr (GEMM_KINDS[INDEX].uses_tma) {
        mapped_gemm job = {all.jobs[0]};
        const int columns = (job.matrix.shape.count - 1) * job.in_step + job.matrix.shape.inputs;
        if (!map_panels(job.inputs, job.in, job.rows, columns, job.shape.task_rows, 1)) {
            ts_device_fail(device, TS_INTERNAL, "the driver cannot map a GEMM's inputs; try --sm120-limits");
            job.shape.works = 0;
        }
        return {{job}};
    } else {
        return all;
    }
}

template <int COUNT, int INDEX = 0>
void launch_kind(ts_device *device, const gemm_launch<COUNT> &all, launch_options options) {
    const tiled_gemm &last = all.jobs[COUNT - 1];
    if constexpr (COUNT == 1 || GEMM_KINDS[INDEX].takes_pairs()) {
        if (last.shape.kind == INDEX) {
            launch<gemm_kernel<INDEX, COUNT>, GEMM_SHARED_BYTES, HOPPER_SHARED_BYTES>(
                device, last.first_block + last.shape.blocks, GEMM_KINDS[INDEX].threads(), for_kind<INDEX>(device, all),
                options);
        }
    }
    if constexpr (INDEX + 1 < std::size(GEMM_KINDS)) {
        launch_kind<COUNT, INDEX + 1>(device, all, options);
    }
}

output_way way_for(const gemm &job) {
    const ts_matrix_shape &matrix = job.matrix.shape;
    if (matrix.gated) {
        return job.out.dtype == TS_BF16 ? output_way::bf16_gated : output_way::any;
    }
    const bool has_pairs = (matrix.outputs | matrix.narrow.outputs | job.out.stride | job.out_step) % 2 == 0 &&
                           reinterpret_cast<uintptr_t>(job.out.data) % (2 * ts_dtype_size(job.out.dtype)) == 0;
    return !has_pairs ? output_way::any : job.out.dtype == TS_F32 ? output_way::f32_pairs : output_way::bf16_pairs;
}

tiled_gemm tiled(const gpu &device, const gemm &job, const gemm_geometry &shape) {
    tiled_gemm out = {job, shape};
    out.knows_tasks_ahead = job.is_routed() ? device.last_plan == job.experts.picks : job.in_rows == nullptr;
    out.streams = job.is_routed() ? job.rows * job.picks_per_row <= shape.task_rows * job.matrix.shape.count
                                  : shape.works == job.matrix.shape.count;
    out.way = way_for(job);
    out.partial_sums = reinterpret_cast<float4 *>(device.workspace);
    return out;
}

template <int COUNT> void reduce_if_spread(ts_device *device, const gemm_launch<COUNT> &all) {
    dim3 grid(0, 0, COUNT * all.jobs[0].shape.task_rows / OCTET);
    for (const tiled_gemm &job : all.jobs) {
        if (job.shape.is_spread) {
            grid.x = ts_max(grid.x, ts_ceil_div(job.matrix.full.rows / UNIT_ROWS, ADDING_WARPS));
            grid.y = ts_max(grid.y, job.shape.works);
        }
    }
    if (grid.x > 0) {
        launch<split_k_reduce_kernel<COUNT>>(device, grid, ADDING_WARPS * WARP, all, {pdl_trigger::at_start});
    }
}

} // namespace

void multiply_on_tensor_cores(ts_device *device, const gemm &job) {
    gpu *self = gpu_of(device);
    const tiled_gemm only = tiled(*self, job, choose_geometry(*self, job));
    // Once a routed GEMM has begun, the next one can read their plan ahead. A spread GEMM may not start early, as
    // what runs before it may be using the workspace.
    launch_kind<1>(
        device, {only},
        {.trigger = job.is_routed() && !only.knows_tasks_ahead ? pdl_trigger::after_wait : pdl_trigger::at_start,
         .beside_previous = job.beside_previous && !only.shape.is_spread,
         .shared_bytes = only.shape.shared_bytes});
    if (job.is_routed() && !only.knows_tasks_ahead) {
        self->last_plan = job.experts.picks;
    }
    reduce_if_spread<1>(device, {only});
}

bool multiply_pair_on_tensor_cores(ts_device *device, const gemm &first, const gemm &second) {
    const gpu &self = *gpu_of(device);
    const gemm_geometry leading = choose_geometry(self, first);
    const gemm_geometry following = choose_geometry(self, second, leading.kind);
    if (!GEMM_KINDS[leading.kind].takes_pairs() || following.blocks == 0 ||
        leading.blocks + following.blocks > ts_min(leading.resident, following.resident) * self.multiprocessors) {
        return false;
    }
    gemm_launch<2> both = {{tiled(self, first, leading), tiled(self, second, following)}};
    both.jobs[1].first_block = leading.blocks;
    constexpr size_t SPREAD_SUMS = SPREAD_BYTES / sizeof(float4);
    both.jobs[1].partial_sums += SPREAD_SUMS;
    launch_kind(
        device, both,
        {.trigger = pdl_trigger::at_start, .shared_bytes = ts_max(leading.shared_bytes, following.shared_bytes)});
    reduce_if_spread(device, both);
    return true;
}

} // namespace ts_cuda
