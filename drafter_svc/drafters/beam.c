#include "drafter_svc/drafters/beam.h"

#include "kernels/base/arithmetic.h"

#include <math.h>

enum {
    /* A pass of this many rows takes hardly longer than one of a single row. */
    FREE_GPU_ROWS = 8,
    FREE_CPU_ROWS = 3,
    NODES_A_FRONTIER_ROW = 4, /* A deep tree seldom has more than a quarter of its nodes at one depth. */
};

ts_beam ts_beam_create(ts_arena *arena, const ts_candidates *candidates, int fixed_width, bool attends) {
    size_t trees = TS_DRAFT_CALL_SEQUENCES;
    size_t nodes = trees * TS_MAX_TREE_NODES;
    size_t row_words = TS_MAX_BEAM_ROWS * sizeof(int32_t);
    ts_beam beam = {.candidates = candidates,
                    .fixed_width = fixed_width,
                    .most_nodes = ts_arena_alloc_host(arena, trees * sizeof(int32_t))};
    beam.growth.trees = (ts_growing_trees){.most_nodes = beam.most_nodes,
                                           .tokens = ts_arena_alloc_host(arena, nodes * sizeof(int32_t)),
                                           .parents = ts_arena_alloc_host(arena, nodes * sizeof(int32_t)),
                                           .scores = ts_arena_alloc_host(arena, nodes * sizeof(double)),
                                           .frontier = ts_arena_alloc_host(arena, row_words)};
    beam.growth.frontier = (ts_frontier){.spans = ts_arena_alloc(arena, trees * sizeof(ts_span)),
                                         .rows = ts_arena_alloc(arena, TS_MAX_BEAM_ROWS * sizeof(ts_row)),
                                         .tokens = ts_arena_alloc(arena, row_words),
                                         .parent_rows = ts_arena_alloc(arena, row_words),
                                         .trees = ts_arena_alloc(arena, row_words),
                                         .mask = attends ? ts_arena_alloc(arena, row_words * TS_MASK_WORDS) : NULL,
                                         .ancestry = ts_arena_alloc(arena, nodes * sizeof(int32_t))};
    beam.growth.candidate_tokens = candidates->tokens;
    beam.growth.candidate_logprobs = candidates->logprobs;
    beam.growth.token_of_id = candidates->vocabulary.device_tokens;

    int32_t counts[TS_MAX_BEAM_ROWS];
    for (int row = 0; row < TS_MAX_BEAM_ROWS; row++) {
        counts[row] = row;
    }
    int32_t *on_device = ts_arena_alloc(arena, sizeof counts);
    ts_device_copy(candidates->stage.device, on_device, counts, sizeof counts);
    beam.counts = on_device;
    return beam;
}

/* Sizes are rounded up, so that few graphs serve all budgets. */
void ts_beam_plant(ts_beam *beam, const ts_tree_start *starts, int count) {
    ts_grow_trees_params *growth = &beam->growth;
    int budget = 1;
    for (int i = 0; i < count; i++) {
        budget = ts_max(budget, ts_next_power_of_two(starts[i].budget));
    }
    bool on_gpu = ts_device_describe(beam->candidates->stage.device)->kind == TS_DEVICE_CUDA;
    int wanted = on_gpu ? ts_max(FREE_GPU_ROWS / count, budget / NODES_A_FRONTIER_ROW)
                        : ts_max(FREE_CPU_ROWS / count, budget / NODES_A_FRONTIER_ROW / 2);
    int most = ts_min(ts_min(budget, TS_MAX_FRONTIER), beam->candidates->vocabulary.size);
    growth->count = count;
    growth->k = beam->fixed_width > 0 ? ts_min(beam->fixed_width, most) : most;
    growth->width =
        ts_min(beam->fixed_width > 0 ? growth->k : ts_min(ts_max(wanted, 1), most), TS_MAX_BEAM_ROWS / count);
    growth->trees.room = ts_min(budget + 1, TS_MAX_TREE_NODES);
    for (int i = 0; i < count; i++) {
        beam->most_nodes[i] = starts[i].budget + 1;
        growth->trees.tokens[(size_t)i * growth->trees.room] = starts[i].root;
    }
}

ts_batch ts_beam_batch(const ts_beam *beam) {
    const ts_frontier *frontier = &beam->growth.frontier;
    const ts_batch *origin = &beam->candidates->stage.batch;
    return (ts_batch){.row_count = beam->growth.count * beam->growth.width,
                      .span_count = beam->growth.count,
                      .max_context = origin->max_context,
                      .spans = frontier->spans,
                      .pages = origin->pages,
                      .tokens = frontier->tokens,
                      .rows = frontier->rows,
                      .mask = frontier->mask};
}

void ts_beam_grow(const ts_beam *beam, ts_growth_source from, int lead, bool is_stepwise) {
    const ts_batch_builder *stage = &beam->candidates->stage;
    ts_batch frontier = ts_beam_batch(beam);
    ts_grow_trees_params growth = beam->growth;
    growth.origin = stage->batch;
    growth.from = from;
    if (from != TS_GROW_FROM_NOTHING) {
        ts_drafted_rows roots = {&stage->batch, stage->output_rows, growth.count, lead, is_stepwise};
        ts_drafted_rows nodes = {&frontier, beam->counts, frontier.row_count, lead, is_stepwise};
        ts_candidates_find(beam->candidates, from == TS_GROW_FROM_CHAIN ? roots : nodes, growth.k);
    }
    ts_op_grow_trees(stage->device, &growth);
}

int ts_beam_frontier_scores(const ts_beam *beam, double scores[TS_MAX_BEAM_ROWS]) {
    const ts_grow_trees_params *growth = &beam->growth;
    int count = 0;
    for (int row = 0; row < growth->count * growth->width; row++) {
        int node = growth->trees.frontier[row];
        if (node >= 0) {
            scores[count++] = growth->trees.scores[row / growth->width * growth->trees.room + node];
        }
    }
    return count;
}

void ts_beam_trees(const ts_beam *beam, ts_draft_tree *trees) {
    const ts_growing_trees *grown = &beam->growth.trees;
    for (int i = 0; i < beam->growth.count; i++) {
        size_t first = (size_t)i * grown->room;
        int nodes = 1;
        while (nodes < grown->room && isfinite(grown->scores[first + nodes])) {
            nodes++;
        }
        trees[i] = (ts_draft_tree){nodes, grown->tokens + first, grown->parents + first, grown->scores + first};
    }
}
