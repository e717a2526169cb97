/* DDTree's best-first build, edge scores, beam search, the accept walk, and the compaction of the accepted rows in the
 * cache. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/formulas.h"
#include "kernels/math/frontier.h"
#include "kernels/math/growth.h"

typedef struct tree_builder {
    /* The frontier. Taking an entry adds at most two, so it never has more entries than the tree has nodes. */
    double scores[TS_MAX_TREE_NODES];
    ts_branch waiting[TS_MAX_TREE_NODES];
    ts_branch nodes[TS_MAX_TREE_NODES];
    int waiting_count, node_count;
} tree_builder;

static bool frontier_precedes(const tree_builder *builder, int a, int b) {
    return ts_branch_precedes(builder->nodes, builder->waiting[a], builder->scores[a], builder->waiting[b],
                              builder->scores[b]);
}

/* Adds a branch to the frontier, with `base` plus its own log-probability, if that candidate exists. */
static void frontier_offer(tree_builder *builder, const ts_build_tree_params *params, int tree, double base, int parent,
                           int depth, int rank) {
    if (depth > params->depths || rank >= params->k) {
        return;
    }
    float logprob = params->candidate_logprobs[ts_candidate_index(params, tree, depth, rank)];
    if (isfinite(logprob)) {
        ts_branch branch = {(int16_t)parent, (int16_t)rank, (int16_t)depth};
        builder->scores[builder->waiting_count] = base + (double)logprob;
        builder->waiting[builder->waiting_count++] = branch;
    }
}

/* Makes the tree of only a root. */
static void frontier_start(tree_builder *builder, const ts_build_tree_params *params, int tree) {
    ts_branch root = {-1, 0, 0};
    builder->nodes[0] = root;
    builder->node_count = 1;
    builder->waiting_count = 0;
    params->parents[params->spans[tree].first_row] = -1;
    params->scores[params->spans[tree].first_row] = 0.0;
    frontier_offer(builder, params, tree, 0.0, 0, 1, 0);
}

/* Makes a frontier entry the next node, and offers its next sibling and first child. */
static void frontier_take(tree_builder *builder, const ts_build_tree_params *params, int tree, int first_row,
                          int entry) {
    ts_branch branch = builder->waiting[entry];
    double score = builder->scores[entry];
    int last = --builder->waiting_count;
    builder->waiting[entry] = builder->waiting[last];
    builder->scores[entry] = builder->scores[last];

    int node = builder->node_count++;
    size_t candidate = ts_candidate_index(params, tree, branch.depth, branch.rank);
    double without_own = ts_sibling_base(score, params->candidate_logprobs[candidate]);
    builder->nodes[node] = branch;
    frontier_offer(builder, params, tree, without_own, branch.parent, branch.depth, branch.rank + 1);
    frontier_offer(builder, params, tree, score, node, branch.depth + 1, 0);
    params->tokens[first_row + node] = params->candidate_tokens[candidate];
    params->parents[first_row + node] = branch.parent;
    params->scores[first_row + node] = score;
}

void ts_cpu_build_tree(ts_device *device, const ts_build_tree_params *params) {
    (void)device;
    tree_builder builder;
    for (int tree = 0; tree < params->trees; tree++) {
        ts_span *span = &params->spans[tree];
        if (span->rows <= 0) {
            continue;
        }
        frontier_start(&builder, params, tree);
        while (builder.node_count < ts_min(span->rows, TS_MAX_TREE_NODES) && builder.waiting_count > 0) {
            int best = 0;
            for (int entry = 1; entry < builder.waiting_count; entry++) {
                best = frontier_precedes(&builder, entry, best) ? entry : best;
            }
            frontier_take(&builder, params, tree, span->first_row, best);
        }
        span->rows = builder.node_count;
        span->outputs = builder.node_count;
    }
}

static void score_slot(const void *context, int slot) {
    const ts_score_edges_params *params = context;
    ts_view from = params->predecessors;
    ts_view to = params->successors;
    int edges = params->k * params->k;
    for (int index = 0; index < edges; index++) {
        ts_edge edge = ts_edge_at(params, slot, index);
        float sum = 0.0F;
        for (int column = 0; edge.is_known && column < params->rank; column++) {
            sum += ts_load(from.data, from.dtype, (size_t)edge.parent * from.stride + column) *
                   ts_view_value(params->states, slot, column) *
                   ts_load(to.data, to.dtype, (size_t)edge.child * to.stride + column);
        }
        params->scores[slot * edges + index] = sum;
    }
}

void ts_cpu_score_edges(ts_device *device, const ts_score_edges_params *params) {
    int slots = params->trees * params->depths;
    double work = 8.0 * slots * params->k * params->k * params->rank;
    ts_threads_run(ts_cpu(device)->threads, slots, work, score_slot, params);
}

void ts_cpu_grow_trees(ts_device *device, const ts_grow_trees_params *params) {
    (void)device;
    ts_growth growth = {0};
    for (ts_growth_share share = {.step = 1}; share.tree < params->count; share.tree++) {
        ts_growth_read_tree(&growth, params, share);
        ts_growth_add_candidates(&growth, params, share);
        ts_growth_rank(&growth, params, share);
        ts_growth_write_tree(&growth, params, share);
        ts_growth_write_frontier(&growth, params, share);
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
                ts_record_token(params, span, length, node);
                path[length++] = ts_accepted_step(params, span, node);
            }
        }
        params->paths.lengths[index] = length;
    }
}

void ts_cpu_compact(ts_device *device, const ts_compact_params *params) {
    (void)device;
    const ts_batch *batch = &params->batch;
    size_t row_bytes = ts_view_row_bytes(params->cache);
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
