/* Building trees, accepting a path through each, and keeping that path's rows. */
#include "kernels/cpu/cpu.h"
#include "kernels/formulas.h"
#include "kernels/frontier.h"
#include "kernels/visibility.h"

void ts_cpu_build_tree(ts_device *device, const ts_build_tree_params *params) {
    (void)device;
    ts_tree_builder builder;
    for (int tree = 0; tree < params->trees; tree++) {
        ts_span *span = &params->spans[tree];
        if (span->rows <= 0) {
            continue;
        }
        ts_frontier_start(&builder, params, tree);
        while (builder.node_count < ts_min(span->rows, TS_MAX_TREE_NODES) && builder.waiting_count > 0) {
            int best = 0;
            for (int entry = 1; entry < builder.waiting_count; entry++) {
                best = ts_frontier_precedes(&builder, entry, best) ? entry : best;
            }
            ts_frontier_take(&builder, params, tree, span->first_row, best);
        }
        ts_frontier_finish(&builder, span);
    }
}

void ts_cpu_accept(ts_device *device, const ts_accept_params *params) {
    (void)device;
    const ts_batch *batch = &params->batch;
    for (int index = 0; index < batch->span_count; index++) {
        const ts_span *span = &batch->spans[index];
        ts_accepted *path = params->paths.steps + span->first_row;
        int length = 0;
        /* Children come after their parents, so one pass in order meets the whole path. */
        for (int node = 0; node < span->rows; node++) {
            int row = span->first_row + node;
            if (node == 0 || !span->is_tree ||
                (batch->parents[row] == path[length - 1].node && batch->tokens[row] == path[length - 1].next.token)) {
                path[length++] = ts_accepted_step(params, span, node);
            }
        }
        params->paths.lengths[index] = length;
    }
}

void ts_cpu_compact(ts_device *device, const ts_compact_params *params) {
    (void)device;
    const ts_batch *batch = &params->batch;
    size_t row_bytes = (size_t)params->cache.stride * ts_dtype_size(params->cache.dtype);
    for (int index = 0; index < batch->span_count; index++) {
        const ts_span *span = &batch->spans[index];
        /* Step i comes from node i or later, so going up never overwrites a row that is still to be read. */
        for (int step = 1; step < params->paths.lengths[index]; step++) {
            size_t to = ts_slot(batch->pages, span, span->prefix + step);
            size_t from = ts_slot(batch->pages, span, span->prefix + params->paths.steps[span->first_row + step].node);
            for (size_t layer = 0; to != from && layer < (size_t)params->layers; layer++) {
                memcpy(ts_element(params->cache, layer * params->slots + to, 0),
                       ts_element(params->cache, layer * params->slots + from, 0), row_bytes);
            }
        }
    }
}

void ts_cpu_gather_paths(ts_device *device, const ts_gather_paths_params *params) {
    (void)device;
    for (int index = 0; index < params->batch.span_count; index++) {
        int first_row = params->batch.spans[index].first_row;
        for (int row = first_row; row < first_row + params->paths.lengths[index]; row++) {
            memcpy(ts_element(params->out, row, 0),
                   ts_element(params->in, first_row + params->paths.steps[row].node, 0),
                   (size_t)params->width * ts_dtype_size(params->in.dtype));
        }
    }
}
