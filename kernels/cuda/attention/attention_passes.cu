// BF16 attention on tensor cores, for absorbed MLA and grouped-query heads: whether it fits, and its launches.
#include "kernels/cuda/attention/attention.cuh"
#include "kernels/math/fp8_rows.h"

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

// Its tasks are smaller, which pays unless they are also more, and too many to run at once.
bool suits_decoding(const gpu &device, const attention_pass &pass) {
    const int rows = pass.end_row - pass.first_row;
    const int queries = ts_ceil_div(rows, ts_min(pass.batch.span_count, rows)) * pass.heads_per_kv; // of a span
    const int size = DECODING_MLA_WITH_MMA.task_queries;
    return ts_ceil_div(queries, size) == ts_ceil_div(queries, MLA_WITH_MMA.task_queries) ||
           4 * most_tasks(pass, size) <= 5 * size_t(device.multiprocessors);
}

const far_kernel &choose_kernel(const gpu &device, const attention_pass &pass) {
    if (mla_head::match(pass.shape)) {
        return device.info.hopper_paths                                        ? MLA_WITH_WGMMA
               : pass.fp8.rows.data != nullptr || suits_decoding(device, pass) ? DECODING_MLA_WITH_MMA
                                                                               : MLA_WITH_MMA;
    }
    if (broad_head::match(pass.shape)) {
        return device.info.hopper_paths ? BROAD_GQA_WITH_WGMMA : BROAD_GQA_WITH_MMA;
    }
    return pass.folds ? WIDE_GQA_WITH_WGMMA : device.info.hopper_paths ? NARROW_GQA_WITH_WGMMA : GQA_WITH_MMA;
}

// With mma.sync a task of fewer queries ends sooner, so tasks shrink while multiprocessors would go without.
int choose_task_queries(const gpu &device, const attention_pass &pass, const far_kernel &kernel) {
    const size_t room = size_t(device.multiprocessors) * (&kernel == &DECODING_MLA_WITH_MMA ? 2 : 3) / 2;
    int queries = device.info.hopper_paths && &kernel != &BROAD_GQA_WITH_MMA ? kernel.task_queries : FRAGMENT_QUERIES;
    while (queries < kernel.task_queries && most_tasks(pass, queries) > room) {
        queries *= 2;
    }
    return ts_min(queries, kernel.task_queries);
}

void run_pass(ts_device *device, attention_pass pass) {
    const gpu &self = *gpu_of(device);
    const far_kernel &kernel = choose_kernel(self, pass);
    pass.task_queries = choose_task_queries(self, pass, kernel);
    const size_t tasks = most_tasks(pass, pass.task_queries);
    const int blocks = int(std::min(tasks, size_t(kernel.resident) * self.multiprocessors));
    pass.queries = (pass.end_row - pass.first_row) * pass.shape.heads;
    pass.has_many_tasks = tasks > size_t(blocks);
    kernel.launch(device, pass, blocks);
    (pass.folds ? combine_folded : combine_attention)(device, pass);
}

// Takes the rows from `first_row` to before `end_row`, in as many passes as the scratch memory needs.
void run_passes(ts_device *device, const ts_attention_params &params, int first_row, int end_row, bool folds) {
    constexpr size_t L2_KEY_BYTES = 32 << 20;
    const int rows = end_row - first_row;
    const int last_key = ts_min(ts_max(params.batch.max_context - NEAR_KEYS, 1), TS_MAX_TUNED_CONTEXT) - 1;
    const int splits = folds ? 1 : split_of_key(last_key) + 1;
    const size_t room = params.scratch_bytes / ts_attention_partial_bytes(&params.shape);
    const int most_rows = int(std::min({room / splits / params.shape.heads, size_t(rows), MOST_GRID_ROWS}));
    if (rows > 0 && (most_rows == 0 || params.batch.max_context > TS_MAX_TUNED_CONTEXT)) {
        ts_device_fail(device, TS_INVALID, "attention over %d tokens needs more scratch memory",
                       params.batch.max_context);
        return;
    }
    attention_pass pass = {params};
    pass.heads_per_kv = params.shape.heads / params.shape.kv_heads;
    pass.splits = splits;
    pass.top_grade = folds ? 0 : grade_of_key(last_key);
    pass.folds = folds;
    pass.heads_in_turn = !folds || size_t(last_key) * params.cache.stride * sizeof(uint16_t) > L2_KEY_BYTES;
    pass.scale_in_bits = params.scale * float(M_LOG2E);
    pass.sums = params.scratch;
    pass.states =
        reinterpret_cast<softmax_state *>(static_cast<uint16_t *>(params.scratch) + room * params.shape.value_width);
    pass.tasks_taken = &gpu_of(device)->signals->tasks_taken;
    // A power of two of rows leaves no task short of queries, and makes whole waves of tasks more often.
    const int pass_rows = most_rows == rows ? rows : ts_next_power_of_two(most_rows + 1) / 2;
    for (pass.first_row = first_row; pass.first_row < end_row; pass.first_row = pass.end_row) {
        pass.end_row = ts_min(pass.first_row + pass_rows, end_row);
        run_pass(device, pass);
    }
}

// Whether the far keys of an FP8 cache are expanded as they are loaded. Each task does that again, so with many queries
// it is better done once, beforehand.
bool expands_as_it_loads(const gpu &device, const ts_attention_params &params) {
    constexpr int MOST_SPAN_QUERIES = 336;
    const int rows = params.batch.row_count - params.first_row;
    return mla_head::match(params.shape) && device.has_pdl && !device.info.hopper_paths && params.shape.kv_heads == 1 &&
           params.fp8.width == mla_head::KEY && params.fp8.coded == mla_head::VALUE &&
           has_aligned_rows(params.fp8.rows) && params.fp8.rows.stride == MLA_FP8_ROW_BYTES &&
           rows * params.shape.heads <= MOST_SPAN_QUERIES * ts_min(params.batch.span_count, rows);
}

// A far kernel reads its prefix before its own wait, so it may not be launched while that is being expanded.
void prepare_fp8_cache(ts_device *device, ts_attention_params &params) {
    ts_sync_fp8_params sync = ts_sync_before(&params);
    if (expands_as_it_loads(*gpu_of(device), params)) {
        sync.window = NEAR_KEYS;
        launch_sync_fp8(device, sync, pdl_trigger::at_start);
    } else {
        launch_sync_fp8(device, sync, pdl_trigger::none);
        params.fp8 = {};
    }
}

// Prompts that have queries enough to fill the GPU need no split-KV parallelism, so their tasks fold.
void attend(ts_device *device, ts_attention_params params) {
    if (params.fp8.rows.data != nullptr) {
        prepare_fp8_cache(device, params);
    }
    const int first = params.first_row, end = params.batch.row_count;
    for (ts_view *view : {&params.query, &params.out}) {
        view->data = static_cast<uint16_t *>(view->data) - size_t(first) * view->stride;
    }
    const int first_chain = std::clamp(params.batch.first_chain_row, first, end);
    const int chains_end = std::clamp(params.batch.first_chain_row + params.batch.chain_rows, first, end);
    const int chain_tasks = (chains_end - first_chain) * params.shape.heads / WIDE_GQA_WITH_WGMMA.task_queries;
    if (!device->info.hopper_paths || mla_head::match(params.shape) || broad_head::match(params.shape) ||
        4 * chain_tasks < 3 * gpu_of(device)->multiprocessors) {
        run_passes(device, params, first, end, false);
        return;
    }
    run_passes(device, params, first, first_chain, false);
    run_passes(device, params, first_chain, chains_end, true);
    run_passes(device, params, chains_end, end, false);
}

} // namespace

bool attend_on_tensor_cores(ts_device *device, const ts_attention_params *params) {
    return !device->portable && params->cache.dtype == TS_BF16 && params->scale > 0.0F &&
           has_aligned_rows(params->cache) && has_aligned_rows(params->query) && has_aligned_rows(params->out) &&
           with_head(params->shape, [&](auto) { attend(device, *params); });
}

} // namespace ts_cuda
