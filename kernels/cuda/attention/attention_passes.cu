// BF16 attention on tensor cores, for absorbed MLA and grouped-query heads: whether it fits, and its launches.
#include "kernels/cuda/attention/attention.cuh"

#include <algorithm>

namespace ts_cuda {
namespace {

constexpr size_t MOST_GRID_ROWS = 65535;

// The most tasks that the pass can have, with up to `task_queries` queries in each.
size_t most_tasks(const attention_pass &pass, int task_queries) {
    const int rows = pass.end_row - pass.first_row;
    const int spans = ts_min(pass.batch.span_count, rows);
    return size_t(rows * pass.heads_per_kv + spans * (task_queries - 1)) / task_queries * pass.shape.kv_heads *
           pass.splits;
}

void run_pass(ts_device *device, attention_pass pass) {
    const bool uses_wgmma = device->info.hopper_paths && mla_head::match(pass.shape);
    const size_t tasks = most_tasks(pass, uses_wgmma ? WGMMA_QUERIES : MMA_QUERIES);
    const int blocks = int(std::min(tasks, size_t(gpu_of(device)->multiprocessors)));
    pass.queries = (pass.end_row - pass.first_row) * pass.shape.heads;
    pass.has_many_tasks = tasks > size_t(blocks);
    (uses_wgmma ? attend_far_with_wgmma : attend_far_with_mma)(device, pass, blocks);
    combine_attention(device, pass);
}

void run_passes(ts_device *device, const ts_attention_params &params) {
    const int rows = params.batch.row_count;
    const int last_key = ts_min(ts_max(params.batch.max_context - NEAR_KEYS, 1), TS_MAX_TUNED_CONTEXT) - 1;
    const int splits = split_of_key(last_key) + 1;
    const size_t room = params.scratch_bytes / ts_attention_partial_bytes(&params.shape);
    const int most_rows = int(std::min({room / splits / params.shape.heads, size_t(rows), MOST_GRID_ROWS}));
    if (most_rows == 0 || params.batch.max_context > TS_MAX_TUNED_CONTEXT) {
        ts_device_fail(device, TS_INVALID, "attention over %d tokens needs more scratch memory",
                       params.batch.max_context);
        return;
    }
    attention_pass pass = {params};
    pass.heads_per_kv = params.shape.heads / params.shape.kv_heads;
    pass.splits = splits;
    pass.top_grade = grade_of_key(last_key);
    pass.scale_in_bits = params.scale * float(M_LOG2E);
    pass.sums = params.scratch;
    pass.states =
        reinterpret_cast<softmax_state *>(static_cast<uint16_t *>(params.scratch) + room * params.shape.value_width);
    pass.tasks_taken = &gpu_of(device)->signals->tasks_taken;
    // A power of two of rows leaves no task short of queries, and makes whole waves of tasks more often.
    const int pass_rows = most_rows == rows ? rows : ts_next_power_of_two(most_rows + 1) / 2;
    for (; pass.first_row < rows; pass.first_row = pass.end_row) {
        pass.end_row = ts_min(pass.first_row + pass_rows, rows);
        run_pass(device, pass);
    }
}

} // namespace

bool attend_on_tensor_cores(ts_device *device, const ts_attention_params *params) {
    return !device->portable && params->cache.dtype == TS_BF16 && params->scale > 0.0F &&
           has_aligned_rows(params->cache) && has_aligned_rows(params->query) && has_aligned_rows(params->out) &&
           with_head(params->shape, [&](auto) { run_passes(device, *params); });
}

} // namespace ts_cuda
