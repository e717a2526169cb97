#include "verifier_svc/engine/target.h"

#include "common/decoder/residual.h"
#include "kernels/base/arithmetic.h"

#include <stdlib.h>

/* MLA's. Each view has a row for each row of a step, and this rank's heads. */
typedef struct attention_buffers {
    ts_attention_shape shape;
    ts_view compressed; /* the output of `compress` */
    int latent_column;  /* where the latent starts in it; the rotary key follows */
    ts_view query_low;  /* [query_rank], normed */
    ts_view query;      /* [heads, plain + rotary]; part of `compressed` if there is no query rank */
    ts_view absorbed;   /* [heads, latent + rotary]: the query as it meets the cache */
    ts_view attended;   /* [heads, latent] */
    ts_view values;     /* [heads, value] */
    void *scratch;
    size_t scratch_bytes;
} attention_buffers;

typedef struct expert_buffers {
    ts_view logits;     /* float32 [rows, experts] */
    ts_routing routing; /* its `rows` is set for each step */
    ts_view inner;      /* [picks, this rank's expert width] */
    ts_view outputs;    /* [picks, hidden] */
} expert_buffers;

struct ts_target {
    ts_device *device;
    const ts_target_config *config;
    const ts_target_weights *weights;
    ts_ranks ranks;
    ts_residual residual;
    attention_buffers attention; /* one of these two is used */
    ts_gqa grouped;
    ts_view mlp_inner;
    expert_buffers experts;
    void *sum_scratch;
};

static attention_buffers allocate_attention(const ts_target *target, ts_arena *arena, const ts_model_limits *limits) {
    const ts_target_config *config = target->config;
    int heads = target->weights->heads.count;
    int key_width = config->latent_rank + config->rope.width;
    int query_width = heads * (config->plain_width + config->rope.width);
    ts_dtype dtype = limits->dtype;
    int rows = limits->max_rows;

    attention_buffers buffers = {
        .shape = {.heads = heads, .kv_heads = 1, .key_width = key_width, .value_width = config->latent_rank},
        .latent_column = config->query_rank > 0 ? config->query_rank : query_width};
    buffers.compressed = ts_arena_view(arena, dtype, rows, buffers.latent_column + key_width);
    buffers.query_low = ts_arena_view(arena, dtype, rows, config->query_rank);
    buffers.query = config->query_rank > 0 ? ts_arena_view(arena, dtype, rows, query_width) : buffers.compressed;
    buffers.absorbed = ts_arena_view(arena, dtype, rows, heads * key_width);
    buffers.attended = ts_arena_view(arena, dtype, rows, heads * config->latent_rank);
    buffers.values = ts_arena_view(arena, dtype, rows, heads * config->value_width);
    buffers.scratch_bytes = ts_attention_scratch_bytes(target->device, &buffers.shape, rows);
    buffers.scratch = ts_arena_alloc(arena, buffers.scratch_bytes);
    return buffers;
}

static expert_buffers allocate_experts(const ts_target *target, ts_arena *arena, const ts_model_limits *limits) {
    const ts_target_config *config = target->config;
    size_t picks = (size_t)limits->max_rows * config->experts_per_token;
    expert_buffers buffers = {.routing = {.expert_count = config->experts, .top_k = config->experts_per_token}};
    buffers.logits = ts_arena_view(arena, TS_F32, limits->max_rows, config->experts);
    buffers.routing.experts = ts_arena_alloc(arena, picks * sizeof(int32_t));
    buffers.routing.weights = ts_arena_alloc(arena, picks * sizeof(float));
    buffers.routing.plan =
        ts_arena_alloc(arena, ts_routing_plan_bytes(limits->max_rows, config->experts, config->experts_per_token));
    buffers.inner =
        ts_arena_view(arena, limits->dtype, picks, ts_mlp_widest_slice(config->expert_width, target->ranks.count));
    buffers.outputs = ts_arena_view(arena, limits->dtype, picks, config->hidden);
    return buffers;
}

ts_status ts_target_create(ts_device *device, ts_arena *arena, const ts_target_config *config,
                           const ts_target_weights *weights, const ts_model_limits *limits, ts_ranks ranks,
                           ts_target **out) {
    ts_target *target = *out = malloc(sizeof *target);
    if (target == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *target = (ts_target){.device = device, .config = config, .weights = weights, .ranks = ranks};
    int rows = limits->max_rows;
    int mlp_width = ts_max(ts_mlp_widest_slice(config->dense_width, ranks.count),
                           ts_mlp_widest_slice(config->shared_width, ranks.count));
    target->residual = ts_residual_create(device, arena, limits->dtype, rows, config->hidden, config->norm_epsilon);
    if (config->kv_heads > 0) {
        target->grouped = ts_gqa_create(arena, &target->residual, (ts_head_share){weights->heads, weights->kv_heads},
                                        config->rope.width, weights->rope, rows);
    } else {
        target->attention = allocate_attention(target, arena, limits);
    }
    target->mlp_inner = ts_arena_view(arena, limits->dtype, rows, ts_round_up(mlp_width, TS_INT4_GROUP));
    target->experts = allocate_experts(target, arena, limits);
    if (ranks.count > 1) {
        target->sum_scratch =
            ts_arena_alloc(arena, ts_sum_scratch_bytes(ranks.count, rows * config->hidden, limits->dtype));
    }
    return TS_OK;
}

void ts_target_destroy(ts_target *target) {
    free(target);
}

static void project_queries(const ts_target *target, const ts_target_attention *weights, int rows) {
    const ts_target_config *config = target->config;
    const attention_buffers *buffers = &target->attention;
    ts_project(target->device, buffers->compressed, target->residual.normed, weights->compress, rows);
    if (config->query_rank > 0) {
        ts_op_norm(target->device, &(ts_norm_params){.out = buffers->query_low,
                                                     .in = buffers->compressed,
                                                     .weight = weights->query_norm,
                                                     .epsilon = config->latent_norm_epsilon,
                                                     .rows = rows,
                                                     .width = config->query_rank});
        ts_project(target->device, buffers->query, buffers->query_low, weights->expand_query, rows);
    }
    ts_op_matmul(target->device, &(ts_matmul_params){.out = buffers->absorbed,
                                                     .in = buffers->query,
                                                     .matrix = weights->absorb_keys,
                                                     .rows = rows,
                                                     .in_step = config->plain_width + config->rope.width,
                                                     .out_step = buffers->shape.key_width});
}

/* Stores each row's latent and rotary key in the cache, and completes its absorbed query with the rotary part. */
static void rope_store(const ts_target *target, const ts_target_attention *weights, const ts_batch *batch,
                       ts_view cache) {
    const ts_target_config *config = target->config;
    const attention_buffers *buffers = &target->attention;
    ts_head_group latent = {.out = cache,
                            .in = ts_view_from_column(buffers->compressed, buffers->latent_column),
                            .heads = 1,
                            .width = config->latent_rank,
                            .norm = weights->latent_norm,
                            .to_cache = true};
    ts_head_group rotary_key = {.out = ts_view_from_column(cache, config->latent_rank),
                                .in = ts_view_from_column(latent.in, config->latent_rank),
                                .heads = 1,
                                .width = config->rope.width,
                                .rotate = true,
                                .to_cache = true};
    ts_head_group rotary_queries = {.out = ts_view_from_column(buffers->absorbed, config->latent_rank),
                                    .in = ts_view_from_column(buffers->query, config->plain_width),
                                    .heads = buffers->shape.heads,
                                    .width = config->rope.width,
                                    .in_step = config->plain_width + config->rope.width,
                                    .out_step = buffers->shape.key_width,
                                    .rotate = true};
    ts_op_rope_store(target->device, &(ts_rope_store_params){.groups = {latent, rotary_key, rotary_queries},
                                                             .group_count = 3,
                                                             .rope = target->weights->rope,
                                                             .epsilon = config->latent_norm_epsilon,
                                                             .row_info = batch->rows,
                                                             .rows = batch->row_count});
}

static void run_latent_attention(const ts_target *target, const ts_target_attention *weights, const ts_batch *batch,
                                 ts_view cache) {
    const attention_buffers *buffers = &target->attention;
    project_queries(target, weights, batch->row_count);
    rope_store(target, weights, batch, cache);
    ts_op_attention(target->device, &(ts_attention_params){.out = buffers->attended,
                                                           .query = buffers->absorbed,
                                                           .cache = cache,
                                                           .shape = buffers->shape,
                                                           .batch = *batch,
                                                           .scale = target->config->attention_scale,
                                                           .scratch = buffers->scratch,
                                                           .scratch_bytes = buffers->scratch_bytes});
    ts_op_matmul(target->device, &(ts_matmul_params){.out = buffers->values,
                                                     .in = buffers->attended,
                                                     .matrix = weights->expand_values,
                                                     .rows = batch->row_count,
                                                     .in_step = target->config->latent_rank,
                                                     .out_step = target->config->value_width});
    ts_project(target->device, target->residual.update, buffers->values, weights->output, batch->row_count);
}

/* The shared experts, if the layer has them, run beside the router and the routed experts. */
static void run_experts(const ts_target *target, const ts_target_layer *layer, const ts_batch *batch) {
    const ts_target_config *config = target->config;
    const expert_buffers *buffers = &target->experts;
    const ts_residual *residual = &target->residual;
    ts_device *device = target->device;
    ts_routing routing = buffers->routing;
    routing.rows = batch->row_count;
    int shared_rows = layer->mlp.down != NULL ? routing.rows : 0;

    const ts_matmul_params inward[] = {{buffers->logits, residual->normed, layer->router, .rows = routing.rows},
                                       {target->mlp_inner, residual->normed, layer->mlp.gate_up, .rows = shared_rows}};
    ts_op_matmul_pair(device, inward);
    ts_op_route(device, &(ts_route_params){.routing = routing,
                                           .logits = buffers->logits.data,
                                           .bias = layer->routing_bias,
                                           .row_info = batch->rows,
                                           .groups = config->expert_groups,
                                           .kept_groups = config->kept_groups,
                                           .normalize = config->normalize_routing,
                                           .scale = config->routing_scale,
                                           .softmax = config->softmax_routing});
    ts_op_expert_matmul(device, &(ts_expert_matmul_params){buffers->inner, residual->normed, layer->experts.gate_up,
                                                           .routing = routing});
    ts_op_matmul(device, &(ts_matmul_params){residual->update, target->mlp_inner, layer->mlp.down, .rows = shared_rows,
                                             .beside_previous = true});
    ts_op_expert_matmul(device, &(ts_expert_matmul_params){buffers->outputs, buffers->inner, layer->experts.down,
                                                           routing, .in_by_pick = true});
    ts_op_mix_experts(device, &(ts_mix_experts_params){.out = target->residual.update.data,
                                                       .picks = buffers->outputs,
                                                       .routing = routing,
                                                       .width = config->hidden,
                                                       .accumulate = layer->mlp.down != NULL});
}

/* `part` is float32 [rows, hidden]. Ranks exchange their parts in the activations' type. */
static void sum_over_ranks(const ts_target *target, ts_view part, int rows) {
    if (target->ranks.count > 1) {
        ts_collective_all_reduce(target->ranks.collective, &(ts_sum_params){.values = part.data,
                                                                            .count = rows * target->config->hidden,
                                                                            .wire = target->residual.normed.dtype,
                                                                            .scratch = target->sum_scratch});
    }
}

/* Completes the update from every rank's part. A rank whose share of the work was empty has none, and adds zeros. */
static void sum_update(const ts_target *target, bool has_part, int rows) {
    if (!has_part) {
        ts_op_add_rows(target->device,
                       &(ts_add_rows_params){.out = target->residual.update, .width = rows * target->config->hidden});
    }
    sum_over_ranks(target, target->residual.update, rows);
}

/* Where the layer's output goes among the features, or an empty view. */
static ts_view tap_for(const ts_target_pass *pass, int layer, int hidden) {
    for (int tap = 0; tap < pass->taps->count; tap++) {
        if (pass->taps->layers[tap] == layer) {
            return ts_view_from_column(pass->tapped, tap * hidden);
        }
    }
    return (ts_view){0};
}

static void run_layer(const ts_target *target, const ts_target_pass *pass, int index) {
    const ts_target_weights *weights = target->weights;
    const ts_target_layer *layer = &weights->layers[index];
    const ts_residual *residual = &target->residual;
    const ts_batch *batch = &pass->stage->batch;
    int rows = batch->row_count;

    ts_view cache = ts_cache_layer(pass->cache, index);
    if (layer->grouped.heads != NULL) {
        ts_gqa_run(&target->grouped, &layer->grouped, batch, cache, (ts_gqa_visibility){0});
    } else if (weights->heads.count > 0) {
        run_latent_attention(target, &layer->attention, batch, cache);
    }
    sum_update(target, weights->heads.count > 0, rows);
    ts_residual_advance(residual, rows, layer->mlp_norm, (ts_view){0});

    if (layer->router != NULL) {
        run_experts(target, layer, batch);
    } else if (layer->mlp.down != NULL) {
        ts_mlp_run(target->device, &layer->mlp, residual->update, residual->normed, target->mlp_inner, rows);
    }
    sum_update(target, layer->mlp.down != NULL || layer->router != NULL, rows);
    ts_residual_advance(residual, rows,
                        index + 1 < target->config->layers ? layer[1].attention_norm : weights->final_norm,
                        tap_for(pass, index, target->config->hidden));
}

static void project_taps(const ts_target *target, const ts_target_pass *pass, int rows) {
    const ts_target_weights *weights = target->weights;
    ts_view update = target->residual.update;
    ts_view columns = ts_view_from_column(pass->tapped, weights->projection_columns.first);
    if (target->ranks.count == 1) {
        ts_project(target->device, pass->projected, columns, weights->projection, rows);
        return;
    }
    if (weights->projection != NULL) {
        ts_project(target->device, update, columns, weights->projection, rows);
    }
    sum_update(target, weights->projection != NULL, rows);
    ts_op_add_rows(target->device,
                   &(ts_add_rows_params){pass->projected, update, 1, rows * target->config->hidden, TS_F32});
}

void ts_target_forward(const ts_target *target, const ts_target_pass *pass) {
    const ts_target_weights *weights = target->weights;
    const ts_residual *residual = &target->residual;
    int rows = pass->stage->batch.row_count;

    ts_embedding_lookup(target->device, &weights->vocabulary, &pass->stage->batch, residual->stream);
    sum_over_ranks(target, residual->stream, rows);
    ts_residual_start(residual, rows, weights->layers[0].attention_norm);
    for (int index = 0; index < target->config->layers; index++) {
        run_layer(target, pass, index);
    }
    ts_embedding_logits(target->device, &weights->vocabulary, pass->stage, residual->normed, pass->logits);
    if (pass->taps->projected) {
        project_taps(target, pass, rows);
    }
}
