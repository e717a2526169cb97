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

/* Makes the logits a guess at what the target will choose, and not only at what it will find probable. */
static void anticipate_sampling(const ts_dflash *dflash, int rows) {
    ts_process_logits_params apply = ts_built_sampling(&dflash->processors, 0, rows);
    apply.logits = apply.adjusted = dflash->logits.data;
    if (dflash->processors.needs & TS_NEEDS_PROCESSORS) {
        apply.cutoffs = dflash->cutoffs;
        ts_op_process_logits(dflash->device, &apply);
    }
    if (dflash->any_noise) {
        ts_op_blend_noise(dflash->device, &(ts_blend_noise_params){dflash->logits.data, apply.cutoffs, apply.rows,
                                                                   dflash->vocabulary.device_tokens});
    }
}

static void enqueue_draft(void *context) {
    const ts_dflash *dflash = context;
    ts_device *device = dflash->device;
    int depths = dflash->config.block - 1;
    int k = ts_min(dflash->tree_room - 1, dflash->vocabulary.size);
    tree_block trees = tree_block_at(dflash->trees, dflash->tree_count, dflash->tree_room);

    ts_device_copy(device, dflash->trees, dflash->host_trees, trees.input_bytes);
    ts_op_layout(device, &dflash->block_stage.batch);
    ts_dflash_predict(&dflash->model, &dflash->block_stage, &dflash->cache, dflash->logits);
    anticipate_sampling(dflash, dflash->tree_count * depths);
    ts_op_top_k(device, &(ts_top_k_params){.tokens = dflash->candidate_tokens,
                                           .logprobs = dflash->candidate_logprobs,
                                           .logits = dflash->logits.data,
                                           .rows = dflash->tree_count * depths,
                                           .vocabulary = dflash->vocabulary.size,
                                           .k = k});
    ts_op_build_tree(device, &(ts_build_tree_params){.spans = trees.spans,
                                                     .tokens = trees.tokens,
                                                     .parents = trees.parents,
                                                     .scores = trees.scores,
                                                     .candidate_tokens = dflash->candidate_tokens,
                                                     .candidate_logprobs = dflash->candidate_logprobs,
                                                     .trees = dflash->tree_count,
                                                     .depths = depths,
                                                     .k = k});
    ts_device_copy(device, dflash->host_trees, dflash->trees, trees.bytes);
}

/* The drafter's cache holds no token ids, so it cannot count what the penalties would. */
static ts_sampling known_sampling_of(const ts_draft_item *item) {
    ts_sampling known = item->sampling;
    known.repetition_penalty = known.presence_penalty = known.frequency_penalty = 0;
    known.top_logprobs = 0;
    known.temperature = known.top_k == 1 ? 0 : known.temperature; /* that too is greedy */
    return known;
}

/* Stages each item's block, and sets the size of the trees. More candidates than a tree's budget change nothing, since
 * a node of rank r comes after its r elder siblings; so one rounded size serves the whole batch. */
static ts_status stage_blocks(ts_dflash *dflash, const ts_draft_item *items, int count) {
    int block = dflash->config.block;
    int room = 0;
    dflash->any_noise = false;
    for (int i = 0; i < count; i++) {
        if (items[i].budget < 1 || items[i].budget >= TS_MAX_TREE_NODES || items[i].anchor < 0 ||
            items[i].anchor >= dflash->vocabulary.target_size) {
            return TS_FAIL(TS_INVALID, "cannot draft %d nodes after token %d", items[i].budget, items[i].anchor);
        }
        room = ts_max(room, ts_min(ts_next_power_of_two(items[i].budget) + 1, TS_MAX_TREE_NODES));
        int32_t *tokens = dflash->block_tokens + (size_t)i * block;
        for (int slot = 0; slot < block; slot++) {
            tokens[slot] = slot == 0 ? items[i].anchor : dflash->config.mask_token;
        }
        ts_sampling known = known_sampling_of(&items[i]);
        ts_draft_vocabulary_adapt_biases(&dflash->vocabulary, i, &known);
        dflash->any_noise |= known.temperature > 0;
        /* Slot j predicts the token at its own position, so the anchor's slot needs no logits. */
        dflash->items[i] = (ts_step_item){
            .sequence = items[i].sequence, .tokens = tokens, .rows = block, .outputs = block - 1, .sampling = known};
    }
    dflash->tree_count = count;
    dflash->tree_room = room;
    TS_TRY(ts_batch_build(&dflash->block_stage, dflash->items, count));
    return ts_sampling_build(&dflash->processors, dflash->items, count);
}

ts_status ts_dflash_draft(ts_dflash *dflash, const ts_draft_item *items, int count, ts_draft_tree *trees) {
    TS_TRY(check_count(dflash, count));
    TS_TRY(stage_blocks(dflash, items, count));
    int room = dflash->tree_room;
    tree_block block = tree_block_at(dflash->host_trees, count, room);
    for (int i = 0; i < count; i++) {
        block.spans[i] = (ts_span){.first_row = i * room, .rows = items[i].budget + 1, .is_tree = 1};
        block.tokens[(size_t)i * room] = items[i].anchor;
    }
    replay(dflash, &dflash->block_stage, (int[4]){count, room, dflash->processors.needs, dflash->any_noise},
           enqueue_draft);
    TS_TRY(ts_device_sync(dflash->device));
    for (int i = 0; i < count; i++) {
        size_t first = (size_t)i * room;
        ts_draft_vocabulary_name_tokens(&dflash->vocabulary, block.tokens + first + 1, block.spans[i].rows - 1);
        trees[i] =
            (ts_draft_tree){block.spans[i].rows, block.tokens + first, block.parents + first, block.scores + first};
    }
    return TS_OK;
}
