#include "drafter_svc/dflash.h"

#include "common/model/rule_stage.h"
#include "drafter_svc/dflash_model.h"
#include "drafter_svc/draft_vocabulary.h"
#include "kernels/arithmetic.h"

#include <stdlib.h>
#include <string.h>

enum {
    MIN_CONTEXT_ROWS = 8 /* most accepted paths then share one graph */
};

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

struct ts_dflash {
    ts_device *device;
    ts_arena *arena;
    ts_dflash_config config;
    ts_model_limits limits;
    ts_draft_vocabulary vocabulary;
    ts_dflash_model *model;
    ts_cache cache;
    ts_memory_plan plan;
    ts_step_item *items; /* [max_sequences], for either pass */

    ts_stage context_stage;
    ts_view host_features, features; /* [max_rows, the width of the extend in hand] */
    bool projected;
    ts_view context; /* [max_rows, hidden] */

    ts_stage block_stage;
    int32_t *block_tokens; /* in host memory: [max_sequences, block] */
    ts_view logits;
    ts_sampling_rules *known_rules; /* in host memory: [max_sequences] */
    ts_rule_stage rules;
    ts_cutoff *cutoffs;        /* one for each row of the logits */
    bool any_noise;            /* in the draft in hand */
    int32_t *candidate_tokens; /* [max_sequences, block - 1, k] */
    float *candidate_logprobs;
    char *trees, *host_trees;
    int tree_count, tree_room; /* of the draft in hand */
};

/* Replays one of the two passes, which its stage tells apart. `details` are what else its operations depend on. */
static void replay(ts_dflash *dflash, const ts_stage *stage, const int details[4], void (*enqueue)(void *)) {
    struct {
        const ts_stage *stage;
        ts_batch_size size;
        int details[4];
    } key = {stage, stage->size, {details[0], details[1], details[2], details[3]}};
    ts_device_replay(dflash->device, &key, sizeof key, enqueue, dflash);
}

static void enqueue_context(void *context) {
    const ts_dflash *dflash = context;
    const ts_batch *batch = &dflash->context_stage.batch;
    ts_op_layout(dflash->device, batch);
    ts_dflash_store_context(dflash->model, batch, &dflash->cache, dflash->features, dflash->projected, dflash->context);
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
    TS_TRY(ts_stage_batch(&dflash->context_stage, dflash->items, taken));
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
    dflash->features.stride = dflash->host_features.stride = ts_feature_width(&taps, dflash->config.hidden);
    for (progress done = {0, 0}; done.item < count;) {
        TS_TRY(extend_once(dflash, items, count, &done));
    }
    return TS_OK;
}

/* Makes the logits a guess at what the target will choose, and not only at what it will find probable. */
static void anticipate_sampling(const ts_dflash *dflash, int rows) {
    ts_apply_rules_params apply = ts_staged_rules(&dflash->rules, 0, rows);
    apply.logits = apply.adjusted = dflash->logits.data;
    if (dflash->rules.needs & TS_NEEDS_RULES) {
        apply.cutoffs = dflash->cutoffs;
        ts_op_apply_rules(dflash->device, &apply);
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
    ts_dflash_predict(dflash->model, &dflash->block_stage, &dflash->cache, dflash->logits);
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
static ts_sampling_rules known_rules_of(const ts_draft_item *item) {
    ts_sampling_rules known = item->rules != NULL ? *item->rules : (ts_sampling_rules){0};
    known.repetition_penalty = known.presence_penalty = known.frequency_penalty = 0;
    known.top_logprobs = 0;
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
        dflash->known_rules[i] = known_rules_of(&items[i]);
        ts_draft_vocabulary_adapt_rules(&dflash->vocabulary, i, &dflash->known_rules[i]);
        float temperature = dflash->known_rules[i].top_k == 1 ? 0 : items[i].temperature; /* that too is greedy */
        dflash->any_noise |= temperature > 0;
        /* Slot j predicts the token at its own position, so the anchor's slot needs no logits. */
        dflash->items[i] = (ts_step_item){.sequence = items[i].sequence,
                                          .tokens = tokens,
                                          .rows = block,
                                          .outputs = block - 1,
                                          .temperature = temperature,
                                          .seed = items[i].seed,
                                          .rules = &dflash->known_rules[i]};
    }
    dflash->tree_count = count;
    dflash->tree_room = room;
    TS_TRY(ts_stage_batch(&dflash->block_stage, dflash->items, count));
    return ts_stage_rules(&dflash->rules, dflash->items, count);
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
    replay(dflash, &dflash->block_stage, (int[4]){count, room, dflash->rules.needs, dflash->any_noise}, enqueue_draft);
    TS_TRY(ts_device_sync(dflash->device));
    for (int i = 0; i < count; i++) {
        size_t first = (size_t)i * room;
        ts_draft_vocabulary_name_tokens(&dflash->vocabulary, block.tokens + first + 1, block.spans[i].rows - 1);
        trees[i] =
            (ts_draft_tree){block.spans[i].rows, block.tokens + first, block.parents + first, block.scores + first};
    }
    return TS_OK;
}

static void allocate_buffers(ts_dflash *dflash, const ts_model_limits *block_limits) {
    const ts_model_limits *limits = &dflash->limits;
    ts_arena *arena = dflash->arena;
    size_t sequences = limits->max_sequences;
    int width = dflash->config.taps.count * dflash->config.hidden;
    dflash->items = ts_arena_alloc_host(arena, sequences * sizeof *dflash->items);
    dflash->features = dflash->host_features = ts_arena_view(arena, limits->dtype, limits->max_rows, width);
    dflash->host_features.data =
        ts_arena_alloc_host(arena, (size_t)limits->max_rows * width * ts_dtype_size(limits->dtype));
    dflash->context = ts_arena_view(arena, limits->dtype, limits->max_rows, dflash->config.hidden);

    size_t block_rows = block_limits->max_rows;
    size_t tree_bytes = sizeof(ts_span) + TS_MAX_TREE_NODES * (2 * sizeof(int32_t) + sizeof(double));
    dflash->block_tokens = ts_arena_alloc_host(arena, block_rows * sizeof(int32_t));
    dflash->logits = ts_arena_view(arena, TS_F32, block_rows, dflash->vocabulary.size);
    dflash->known_rules = ts_arena_alloc_host(arena, sequences * sizeof *dflash->known_rules);
    dflash->cutoffs = ts_arena_alloc(arena, block_rows * sizeof *dflash->cutoffs);
    dflash->candidate_tokens = ts_arena_alloc(arena, block_rows * TS_MAX_TREE_NODES * sizeof(int32_t));
    dflash->candidate_logprobs = ts_arena_alloc(arena, block_rows * TS_MAX_TREE_NODES * sizeof(float));
    dflash->trees = ts_arena_alloc(arena, sequences * tree_bytes);
    dflash->host_trees = ts_arena_alloc_host(arena, sequences * tree_bytes);
}

ts_model_limits ts_dflash_limits(ts_dtype dtype) {
    return (ts_model_limits){.dtype = dtype, .max_rows = 512, .max_sequences = TS_DRAFT_CALL_SEQUENCES};
}

static ts_loader loader_of(const ts_dflash *dflash, const ts_dflash_setup *setup, ts_checkpoint *checkpoint) {
    ts_loader loader = ts_loader_create(checkpoint, dflash->device, dflash->arena, setup->limits.dtype, setup->reading);
    loader.weight_bits = setup->weight_bits;
    return loader;
}

static ts_status load_weights(ts_dflash *dflash, const ts_dflash_setup *setup) {
    int bits = setup->weight_bits;
    if (bits != 0 && bits != 16 && bits != 8 && bits != 4) {
        return TS_FAIL(TS_INVALID, "a drafter's weights have 16, 8 or 4 bits, not %d", bits);
    }
    ts_loader loader = loader_of(dflash, setup, setup->target);
    const ts_target_config *target = setup->target_config;
    int reduced = dflash->config.draft_vocabulary;
    ts_vocabulary vocabulary = reduced > 0 ? ts_vocabulary_load_embedding(&loader, target)
                                           : ts_vocabulary_load(&loader, target, (ts_range){0, target->vocabulary});
    TS_TRY(ts_loader_finish(&loader));
    loader = loader_of(dflash, setup, setup->drafter);
    dflash->vocabulary = (ts_draft_vocabulary){.size = target->vocabulary, .target_size = target->vocabulary};
    if (reduced > 0) {
        vocabulary.head = ts_load_linear(&loader, "lm_head", reduced, target->hidden);
        dflash->vocabulary =
            ts_draft_vocabulary_load(&loader, reduced, target->vocabulary, setup->limits.max_sequences);
    }
    return ts_dflash_model_load(&loader, &dflash->config, vocabulary, &dflash->model);
}

static ts_status load(ts_dflash *dflash, const ts_dflash_setup *setup) {
    const ts_dflash_config *config = &dflash->config;
    const ts_model_limits *limits = &dflash->limits;
    ts_device *device = dflash->device;
    TS_TRY(ts_arena_create(device, &dflash->arena));
    TS_TRY(load_weights(dflash, setup));
    size_t weight_bytes = ts_arena_device_bytes(dflash->arena);

    ts_model_limits block_limits = *limits;
    block_limits.max_rows = limits->max_sequences * config->block;
    ts_dflash_model_allocate(dflash->model, dflash->arena, limits->dtype,
                             ts_max(limits->max_rows, block_limits.max_rows));
    allocate_buffers(dflash, &block_limits);
    TS_TRY(
        ts_cache_create(device, dflash->arena, limits, config->layers, ts_dflash_cache_width(config), &dflash->cache));
    ts_stage_init(&dflash->context_stage, device, dflash->arena, limits, dflash->cache.slots, config->max_context,
                  MIN_CONTEXT_ROWS);
    ts_stage_init(&dflash->block_stage, device, dflash->arena, &block_limits, dflash->cache.slots,
                  config->max_context + config->block, 1);
    dflash->rules = ts_rule_stage_create(&dflash->block_stage, dflash->arena, dflash->vocabulary.size);
    dflash->plan = ts_memory_plan_of(device, dflash->arena, weight_bytes, &dflash->cache);
    return ts_device_sync(device);
}

ts_status ts_dflash_create(ts_device *device, const ts_dflash_setup *setup, ts_dflash **out) {
    ts_dflash *dflash = malloc(sizeof *dflash);
    if (dflash == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *dflash = (ts_dflash){.device = device, .config = *setup->config, .limits = setup->limits};
    ts_status status = load(dflash, setup);
    if (status != TS_OK) {
        ts_dflash_destroy(dflash);
        dflash = NULL;
    }
    *out = dflash;
    return status;
}

ts_status ts_dflash_plan(const ts_device_options *device, const ts_dflash_setup *setup, ts_memory_plan *out) {
    ts_dflash_setup smallest = *setup;
    smallest.limits.cache_tokens = TS_PAGE_TOKENS;
    ts_device *counting;
    TS_TRY(ts_device_create_counting(device, &counting));
    ts_dflash *dflash = NULL;
    ts_status status = ts_dflash_create(counting, &smallest, &dflash);
    if (status == TS_OK) {
        *out = dflash->plan;
    }
    ts_dflash_destroy(dflash);
    ts_device_destroy(counting);
    return status;
}

void ts_dflash_destroy(ts_dflash *dflash) {
    if (dflash != NULL) {
        ts_page_pool_destroy(dflash->cache.pool);
        ts_dflash_model_destroy(dflash->model);
        ts_arena_destroy(dflash->arena);
        free(dflash);
    }
}

ts_page_pool *ts_dflash_pages(ts_dflash *dflash) {
    return dflash->cache.pool;
}

void ts_dflash_fill_cache(ts_dflash *dflash, uint64_t seed) {
    ts_cache_fill_random(dflash->device, &dflash->cache, seed);
}

ts_status ts_dflash_read_context(ts_dflash *dflash, int rows, float *out) {
    size_t count = (size_t)rows * dflash->config.hidden;
    ts_view landing = dflash->host_features; /* at least as wide as the context, and free once the copy has run */
    ts_device_copy(dflash->device, landing.data, dflash->context.data, count * ts_dtype_size(landing.dtype));
    TS_TRY(ts_device_sync(dflash->device));
    ts_convert(out, TS_F32, landing.data, landing.dtype, count);
    return TS_OK;
}

ts_status ts_dflash_read_logits(ts_dflash *dflash, int item, float *out) {
    size_t rows = dflash->config.block - 1;
    ts_device_copy(dflash->device, out, ts_view_from_row(dflash->logits, item * rows).data,
                   rows * dflash->vocabulary.size * sizeof *out);
    TS_TRY(ts_device_sync(dflash->device));
    return ts_draft_vocabulary_spread_logits(&dflash->vocabulary, out, rows);
}
