/* Runs DFlash's passes as CUDA graphs: it stages the rows of an extend or a draft, replays the pass, and reads the
 * trees back. */
#include "drafter_svc/drafters/dflash/internal.h"

#include "kernels/base/arithmetic.h"

/* Trees of `room` nodes each, in one block, so that one copy moves them all. The spans and roots go to the device. */
typedef struct tree_block {
    ts_span *spans;
    int32_t *tokens, *parents;
    double *scores;
    size_t input_bytes, bytes;
} tree_block;

static tree_block tree_block_at(char *memory, int trees, int room) {
    size_t nodes = (size_t)trees * room;
    tree_block block = {.spans = (ts_span *)memory};
    block.tokens = (int32_t *)(block.spans + trees);
    block.parents = block.tokens + nodes;
    block.scores = (double *)(block.parents + nodes);
    block.input_bytes = (size_t)((char *)block.parents - memory);
    block.bytes = (size_t)((char *)(block.scores + nodes) - memory);
    return block;
}

/* Replays one of the two passes, which its stage tells apart. `details` are what else its operations depend on. */
static void replay(ts_dflash *dflash, const ts_batch_builder *stage, const int details[4], void (*enqueue)(void *)) {
    struct {
        const ts_batch_builder *stage;
        ts_batch_size size;
        int details[4];
    } key = {stage, stage->size, {details[0], details[1], details[2], details[3]}};
    ts_device_replay(dflash->device, &key, sizeof key, enqueue, dflash);
}

static void enqueue_context(void *context) {
    const ts_dflash *dflash = context;
    const ts_batch *batch = &dflash->context_stage.batch;
    ts_op_layout(dflash->device, batch);
    ts_dflash_store_context(&dflash->model, batch, &dflash->cache, dflash->features, dflash->projected,
                            dflash->context);
}

/* How far an extend has come: `row` rows into item `item`. */
typedef struct progress {
    int item, row;
} progress;

/* Stores as many of the remaining rows as one pass takes. */
static ts_status extend_once(ts_dflash *dflash, const ts_context_item *items, int count, progress *done) {
    TS_TRY(ts_device_sync(dflash->device)); /* the last pass may still be reading the host's buffers */
    size_t width = dflash->features.stride;
    int rows = 0;
    int taken = 0;
    while (done->item < count && rows < dflash->limits.max_rows) {
        const ts_context_item *item = &items[done->item];
        int piece = ts_min(item->rows - done->row, dflash->limits.max_rows - rows);
        if (piece > 0) {
            ts_convert(ts_view_from_row(dflash->host_features, rows).data, dflash->limits.dtype,
                       (const char *)item->features + done->row * width * ts_dtype_size(item->dtype), item->dtype,
                       piece * width);
            dflash->items[taken++] = (ts_step_item){.sequence = item->sequence, .rows = piece};
            rows += piece;
        }
        *done =
            done->row + piece < item->rows ? (progress){done->item, done->row + piece} : (progress){done->item + 1, 0};
    }
    if (taken == 0) {
        return TS_OK;
    }
    TS_TRY(ts_batch_build(&dflash->context_stage, dflash->items, taken));
    ts_device_copy(dflash->device, dflash->features.data, dflash->host_features.data,
                   rows * width * ts_dtype_size(dflash->limits.dtype));
    if (rows <= taken * dflash->config.block) {
        replay(dflash, &dflash->context_stage, (int[4]){dflash->projected}, enqueue_context);
    } else {
        enqueue_context(dflash); /* a piece of a prompt, whose size is unlikely to recur */
    }
    for (int i = 0; i < taken; i++) {
        dflash->items[i].sequence->length += dflash->items[i].rows;
    }
    return TS_OK;
}

static ts_status check_count(const ts_dflash *dflash, int count) {
    if (count < 0 || count > dflash->limits.max_sequences) {
        return TS_FAIL(TS_INVALID, "the drafter takes at most %d sequences at once, not %d",
                       dflash->limits.max_sequences, count);
    }
    return TS_OK;
}

ts_status ts_dflash_extend(ts_dflash *dflash, const ts_context_item *items, int count) {
    TS_TRY(check_count(dflash, count));
    ts_taps taps = dflash->config.taps;
    dflash->projected = taps.projected = count > 0 && items->projected;
    dflash->features.stride = dflash->host_features.stride = ts_feature_width(&taps, dflash->config.decoder.hidden);
    for (progress done = {0, 0}; done.item < count;) {
        TS_TRY(extend_once(dflash, items, count, &done));
    }
    return TS_OK;
}

static void enqueue_body(const ts_dflash *dflash) {
    const ts_batch_builder *stage = &dflash->candidates.stage;
    ts_op_layout(dflash->device, &stage->batch);
    ts_dflash_predict(&dflash->model, stage, &dflash->cache, ts_dflash_slot_logits(dflash));
}

static void find_in_each_slot(const ts_dflash *dflash, int k) {
    const ts_candidates *candidates = &dflash->candidates;
    ts_candidates_find(candidates,
                       (ts_drafted_rows){.batch = &candidates->stage.batch,
                                         .output_rows = candidates->stage.output_rows,
                                         .count = dflash->tree_count * dflash->config.depths,
                                         .lead = dflash->config.depths == dflash->config.block},
                       k);
}

static void enqueue_ddtree(void *context) {
    const ts_dflash *dflash = context;
    const ts_candidates *candidates = &dflash->candidates;
    ts_device *device = dflash->device;
    int depths = dflash->config.depths;
    int k = ts_min(dflash->tree_room - 1, candidates->vocabulary.size);
    tree_block trees = tree_block_at(dflash->trees, dflash->tree_count, dflash->tree_room);

    ts_device_copy(device, dflash->trees, dflash->host_trees, trees.input_bytes);
    enqueue_body(dflash);
    find_in_each_slot(dflash, k);
    ts_op_build_tree(device, &(ts_build_tree_params){.spans = trees.spans,
                                                     .tokens = trees.tokens,
                                                     .parents = trees.parents,
                                                     .scores = trees.scores,
                                                     .candidate_tokens = candidates->tokens,
                                                     .candidate_logprobs = candidates->logprobs,
                                                     .trees = dflash->tree_count,
                                                     .depths = depths,
                                                     .k = k});
    ts_device_copy(device, dflash->host_trees, dflash->trees, trees.bytes);
}

static void enqueue_beam(void *context) {
    const ts_dflash *dflash = context;
    enqueue_body(dflash);
    ts_markov_head_grow(&dflash->markov);
}

static void enqueue_edges(void *context) {
    const ts_dflash *dflash = context;
    enqueue_body(dflash);
    find_in_each_slot(dflash, dflash->selector.edges.k);
    ts_selector_score(&dflash->selector, ts_decoder_residual(dflash->model.decoder)->normed, dflash->tree_count);
}

static ts_status stage_blocks(ts_dflash *dflash, const ts_draft_item *items, int count) {
    int block = dflash->config.block;
    for (int i = 0; i < count; i++) {
        if (items[i].budget < 1 || items[i].budget >= TS_MAX_TREE_NODES || items[i].anchor < 0 ||
            items[i].anchor >= dflash->candidates.vocabulary.target_size) {
            return TS_FAIL(TS_INVALID, "cannot draft %d nodes after token %d", items[i].budget, items[i].anchor);
        }
        int32_t *tokens = dflash->block_tokens + (size_t)i * block;
        for (int slot = 0; slot < block; slot++) {
            tokens[slot] = slot == 0 ? items[i].anchor : dflash->config.mask_token;
        }
        dflash->items[i] = (ts_step_item){.sequence = items[i].sequence,
                                          .tokens = tokens,
                                          .rows = block,
                                          .outputs = dflash->config.depths,
                                          .sampling = items[i].sampling};
    }
    return ts_candidates_stage(&dflash->candidates, dflash->items, count);
}

static ts_status run_draft(ts_dflash *dflash, int count, int room, void (*enqueue)(void *)) {
    replay(dflash, &dflash->candidates.stage, (int[4]){count, room, ts_candidates_variant(&dflash->candidates)},
           enqueue);
    return ts_device_sync(dflash->device);
}

/* More candidates than a tree's budget change nothing, since a node of rank r comes after its r elder siblings; so one
 * rounded size serves the whole batch. */
static ts_status build_ddtrees(ts_dflash *dflash, const ts_draft_item *items, int count, ts_draft_tree *trees) {
    int room = 0;
    for (int i = 0; i < count; i++) {
        room = ts_max(room, ts_min(ts_next_power_of_two(items[i].budget) + 1, TS_MAX_TREE_NODES));
    }
    dflash->tree_room = room;
    tree_block block = tree_block_at(dflash->host_trees, count, room);
    for (int i = 0; i < count; i++) {
        block.spans[i] = (ts_span){.first_row = i * room, .rows = items[i].budget + 1, .is_tree = 1};
        block.tokens[(size_t)i * room] = items[i].anchor;
    }
    TS_TRY(run_draft(dflash, count, room, enqueue_ddtree));
    for (int i = 0; i < count; i++) {
        size_t first = (size_t)i * room;
        ts_draft_vocabulary_name_tokens(&dflash->candidates.vocabulary, block.tokens + first + 1,
                                        block.spans[i].rows - 1);
        trees[i] =
            (ts_draft_tree){block.spans[i].rows, block.tokens + first, block.parents + first, block.scores + first};
    }
    return TS_OK;
}

static ts_status search_beams(ts_dflash *dflash, const ts_draft_item *items, int count, ts_draft_tree *trees) {
    ts_beam *beam = &dflash->markov.beam;
    ts_tree_start starts[TS_DRAFT_CALL_SEQUENCES] = {0};
    for (int i = 0; i < count; i++) {
        starts[i] = (ts_tree_start){items[i].anchor, items[i].budget};
    }
    ts_beam_plant(beam, starts, count);
    TS_TRY(run_draft(dflash, count, beam->growth.trees.room, enqueue_beam));
    ts_beam_trees(beam, trees);
    return TS_OK;
}

static ts_status select_edges(ts_dflash *dflash, const ts_draft_item *items, int count, ts_draft_tree *trees) {
    TS_TRY(run_draft(dflash, count, 0, enqueue_edges));
    for (int i = 0; i < count; i++) {
        trees[i] = ts_selector_tree(&dflash->selector, i, items[i].anchor, items[i].budget);
    }
    return TS_OK;
}

ts_status ts_dflash_draft(ts_dflash *dflash, const ts_draft_item *items, int count, ts_draft_tree *trees) {
    TS_TRY(check_count(dflash, count));
    TS_TRY(stage_blocks(dflash, items, count));
    dflash->tree_count = count;
    const ts_dflash_config *config = &dflash->config;
    return (config->markov_rank > 0     ? search_beams
            : config->selector_rank > 0 ? select_edges
                                        : build_ddtrees)(dflash, items, count, trees);
}
