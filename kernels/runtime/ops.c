/* Dispatches each operation to the backend, after the checks that hold on every device. */
#include "kernels/math/fp8_rows.h"
#include "kernels/math/logits_processors.h"
#include "kernels/profile/trace.h"
#include "kernels/runtime/backend.h"

/* Whether an operation should run: it has work, the queue is sound, and `valid` holds. */
static bool may_run(ts_device *device, const char *operation, int work, bool valid, const char *requirement) {
    if (device->failure != TS_OK || work <= 0) {
        return false;
    }
    if (device->watcher != NULL) {
        device->watcher(device->watcher_context);
    }
    if (!valid) {
        ts_device_fail(device, TS_INVALID, "%s needs %s", operation, requirement);
    }
    return valid;
}

/* The same for an operation that a trace knows by its name alone. */
static bool admit(ts_device *device, const char *operation, int work, bool valid, const char *requirement) {
    bool runs = may_run(device, operation, work, valid, requirement);
    if (runs) {
        ts_trace_note(device, operation);
    }
    return runs;
}

/* For operations whose checks read a matrix, which is NULL only if its allocation failed the queue. */
static bool admit_product(ts_device *device, const char *operation, int rows, const ts_matrix *matrix, ts_view in) {
    return may_run(device, operation, rows, matrix != NULL && in.dtype == matrix->shape.activations,
                   "a matrix, and input of its activation type");
}

static bool is_valid_routing(const ts_routing *routing) {
    return routing->expert_count <= TS_MAX_EXPERTS && routing->top_k >= 1 && routing->top_k <= TS_MAX_EXPERTS_PER_ROW &&
           routing->top_k <= routing->expert_count;
}

void ts_op_layout(ts_device *device, const ts_batch *batch) {
    if (admit(device, "layout", batch->row_count, batch->span_count > 0, "a span")) {
        device->backend->layout(device, batch);
    }
}

void ts_op_embed(ts_device *device, const ts_embed_params *params) {
    if (admit(device, "embed", params->rows, ts_dtype_is_float(params->table.dtype), "a floating-point table")) {
        device->backend->embed(device, params);
    }
}

void ts_op_norm(ts_device *device, const ts_norm_params *params) {
    if (admit(device, "norm", params->rows, params->addend == NULL || params->in.dtype == TS_F32,
              "float32 input to add to")) {
        device->backend->norm(device, params);
    }
}

void ts_op_add_rows(ts_device *device, const ts_add_rows_params *params) {
    if (admit(device, "add_rows", params->width, params->precision == TS_F32 || params->precision == TS_BF16,
              "float32 or BF16 precision")) {
        device->backend->add_rows(device, params);
    }
}

void ts_op_gate(ts_device *device, const ts_gate_params *params) {
    if (admit(device, "gate", params->rows, params->heads > 0 && params->width > 0, "a value to gate")) {
        device->backend->gate(device, params);
    }
}

void ts_op_convolve(ts_device *device, const ts_convolve_params *params) {
    if (admit(device, "convolve", params->batch.row_count, params->group > 0 && params->width % params->group == 0,
              "a width of whole groups")) {
        device->backend->convolve(device, params);
    }
}

void ts_op_matmul(ts_device *device, const ts_matmul_params *params) {
    if (admit_product(device, "matmul", params->rows, params->matrix, params->in)) {
        ts_trace_note_product(device, params->matrix, NULL);
        device->backend->matmul(device, params);
    }
}

void ts_op_matmul_pair(ts_device *device, const ts_matmul_params pair[2]) {
    if (device->backend->matmul_pair == NULL || pair[0].rows <= 0 || pair[1].rows <= 0) {
        ts_op_matmul(device, &pair[0]);
        ts_op_matmul(device, &pair[1]);
    } else if (admit_product(device, "matmul", pair[0].rows, pair[0].matrix, pair[0].in) &&
               admit_product(device, "matmul", pair[1].rows, pair[1].matrix, pair[1].in)) {
        ts_trace_note_pair(device, pair[0].matrix, pair[1].matrix);
        device->backend->matmul_pair(device, pair);
    }
}

size_t ts_routing_plan_bytes(int max_rows, int expert_count, int top_k) {
    /* Room for either backend's plan: the picks in order, then an offset for each expert or three numbers for each
     * piece of work, of which there is at most one a pick. */
    return (4 * (size_t)max_rows * (size_t)top_k + (size_t)expert_count + 1) * sizeof(int32_t);
}

void ts_op_route(ts_device *device, const ts_route_params *params) {
    const ts_routing *routing = &params->routing;
    int group_size = params->groups > 0 ? routing->expert_count / params->groups : 0;
    bool valid = is_valid_routing(routing) && group_size * params->groups == routing->expert_count &&
                 params->kept_groups <= params->groups && params->kept_groups * group_size >= routing->top_k &&
                 (params->groups == 1 || (group_size >= 2 && !params->softmax));
    if (admit(device, "route", routing->rows, valid, "equal groups that leave top_k experts, within the limits")) {
        device->backend->route(device, params);
        ts_trace_note_routing(device, routing);
    }
}

void ts_op_expert_matmul(ts_device *device, const ts_expert_matmul_params *params) {
    const ts_routing *routing = &params->routing;
    if (admit_product(device, "expert_matmul", routing->rows, params->matrix, params->in) &&
        may_run(device, "expert_matmul", routing->rows, params->matrix->shape.count == routing->expert_count,
                "one matrix for each expert")) {
        ts_trace_note_product(device, params->matrix, routing);
        device->backend->expert_matmul(device, params);
    }
}

void ts_op_mix_experts(ts_device *device, const ts_mix_experts_params *params) {
    if (admit(device, "mix_experts", params->routing.rows, is_valid_routing(&params->routing), "a valid routing")) {
        device->backend->mix_experts(device, params);
    }
}

void ts_op_rope_store(ts_device *device, const ts_rope_store_params *params) {
    bool valid =
        params->group_count >= 1 && (size_t)params->group_count <= sizeof params->groups / sizeof *params->groups;
    for (int i = 0; valid && i < params->group_count; i++) {
        const ts_head_group *group = &params->groups[i];
        valid = group->heads > 0 && (!group->rotate || group->width % 2 == 0) &&
                (group->norm == NULL || group->bias == NULL);
    }
    if (admit(device, "rope_store", params->rows, valid,
              "groups of heads, of even width if they rotate, with no bias beside a norm")) {
        device->backend->rope_store(device, params);
    }
}

size_t ts_attention_scratch_bytes(const ts_device *device, const ts_attention_shape *shape, int max_rows) {
    return device->sizing != NULL ? device->sizing->attention_scratch_bytes(device, shape, max_rows) : 0;
}

static bool is_fp8_layer(const ts_fp8_layer *layer) {
    return layer->coded > 0 && layer->coded <= layer->width && layer->rows.dtype == TS_F8_E4M3 &&
           layer->rows.stride == ts_fp8_row_bytes(layer->width, layer->coded);
}

void ts_op_attention(ts_device *device, const ts_attention_params *params) {
    const ts_attention_shape *shape = &params->shape;
    bool valid = shape->kv_heads > 0 && shape->heads > 0 && shape->heads % shape->kv_heads == 0 &&
                 shape->key_width <= TS_MAX_HEAD_WIDTH && shape->value_width <= TS_MAX_HEAD_WIDTH &&
                 params->query.dtype == params->cache.dtype && params->out.dtype == params->cache.dtype &&
                 (params->fp8.rows.data == NULL || is_fp8_layer(&params->fp8));
    if (may_run(device, "attention", params->batch.row_count - params->first_row, valid,
                "views of one type, and heads within TS_MAX_HEAD_WIDTH that divide among the KV heads")) {
        ts_trace_note_attention(device, params);
        device->backend->attention(device, params);
    }
}

void ts_op_sync_fp8(ts_device *device, const ts_sync_fp8_params *params) {
    if (admit(device, "sync_fp8", params->batch.row_count - params->first_row, is_fp8_layer(&params->layer),
              "a layer of an FP8 cache")) {
        device->backend->sync_fp8(device, params);
    }
}

static bool admit_delta(ts_device *device, const char *operation, const ts_delta_step *step) {
    ts_delta_shape shape = step->shape;
    bool valid = shape.key_heads > 0 && shape.value_heads % shape.key_heads == 0 &&
                 ts_max(shape.key_width, shape.value_width) <= TS_MAX_DELTA_WIDTH;
    return admit(device, operation, step->batch.row_count, valid,
                 "heads within TS_MAX_DELTA_WIDTH that divide among the key heads");
}

void ts_op_delta(ts_device *device, const ts_delta_params *params) {
    if (admit_delta(device, "delta", &params->step)) {
        device->backend->delta(device, params);
    }
}

void ts_op_replay_paths(ts_device *device, const ts_replay_paths_params *params) {
    if (admit_delta(device, "replay_paths", &params->step)) {
        device->backend->replay_paths(device, params);
    }
}

void ts_op_top_k(ts_device *device, const ts_top_k_params *params) {
    bool valid = params->k >= 0 && params->k <= params->vocabulary && params->k < TS_MAX_TREE_NODES;
    if (admit(device, "top_k", params->rows, valid, "k within the vocabulary and TS_MAX_TREE_NODES") && params->k > 0) {
        device->backend->top_k(device, params);
    }
}

void ts_op_build_tree(ts_device *device, const ts_build_tree_params *params) {
    bool valid = params->depths >= 0 && params->k >= 0 && params->k < TS_MAX_TREE_NODES;
    if (admit(device, "build_tree", params->trees, valid, "k within TS_MAX_TREE_NODES")) {
        device->backend->build_tree(device, params);
    }
}

void ts_op_score_edges(ts_device *device, const ts_score_edges_params *params) {
    if (admit(device, "score_edges", params->trees * params->depths, params->k > 0, "a candidate")) {
        device->backend->score_edges(device, params);
    }
}

void ts_op_grow_trees(ts_device *device, const ts_grow_trees_params *params) {
    bool valid = params->width >= 1 && params->k >= 1 && ts_max(params->width, params->k) <= TS_MAX_FRONTIER &&
                 params->trees.room <= TS_MAX_TREE_NODES;
    if (admit(device, "grow_trees", params->count, valid, "a width and k within TS_MAX_FRONTIER")) {
        device->backend->grow_trees(device, params);
    }
}

void ts_op_choose(ts_device *device, const ts_choose_params *params) {
    if (admit(device, "choose", params->outputs, params->vocabulary > 0, "a vocabulary")) {
        device->backend->choose(device, params);
    }
}

void ts_op_combine_argmax(ts_device *device, const ts_choose_params *params, const ts_partial_argmax *partials,
                          int ranks) {
    if (admit(device, "combine_argmax", params->outputs, ranks > 0, "a partial")) {
        device->backend->combine_argmax(device, params, partials, ranks);
    }
}

void ts_op_join_slices(ts_device *device, const ts_join_slices_params *params) {
    if (admit(device, "join_slices", params->rows, params->ranks >= 1 && params->ranks <= TS_MAX_RANKS,
              "1 to TS_MAX_RANKS slices")) {
        device->backend->join_slices(device, params);
    }
}

static bool admit_logit_rows(ts_device *device, const char *operation, const ts_logit_rows *rows) {
    return admit(device, operation, rows->count,
                 rows->vocabulary > 0 && rows->vocabulary <= TS_MAX_PROCESSED_VOCABULARY,
                 "a vocabulary within TS_MAX_PROCESSED_VOCABULARY");
}

void ts_op_mask_logits(ts_device *device, const ts_mask_logits_params *params) {
    if (admit_logit_rows(device, "mask_logits", &params->rows)) {
        device->backend->mask_logits(device, params);
    }
}

void ts_op_process_logits(ts_device *device, const ts_process_logits_params *params) {
    if (admit_logit_rows(device, "process_logits", &params->rows)) {
        device->backend->process_logits(device, params);
    }
}

void ts_op_draw(ts_device *device, const ts_draw_params *params) {
    bool valid = params->ranks > 0 && params->top_count >= 0 && params->top_count <= TS_MAX_TOP_LOGPROBS;
    if (may_run(device, "draw", params->rows.count, valid, "a partial, and at most TS_MAX_TOP_LOGPROBS alternatives") &&
        admit_logit_rows(device, "draw", &params->rows)) {
        device->backend->draw(device, params);
    }
}

void ts_op_blend_noise(ts_device *device, const ts_blend_noise_params *params) {
    if (admit_logit_rows(device, "blend_noise", &params->rows)) {
        device->backend->blend_noise(device, params);
    }
}

void ts_op_accept(ts_device *device, const ts_accept_params *params) {
    if (admit(device, "accept", params->batch.span_count, params->paths.steps != NULL, "room for the paths")) {
        device->backend->accept(device, params);
    }
}

void ts_op_compact(ts_device *device, const ts_compact_params *params) {
    if (admit(device, "compact", params->batch.span_count, params->layers > 0, "a layer")) {
        device->backend->compact(device, params);
    }
}

void ts_op_gather_paths(ts_device *device, const ts_gather_paths_params *params) {
    if (admit(device, "gather_paths", params->batch.span_count, params->in.dtype == params->out.dtype,
              "views of one type")) {
        device->backend->gather_paths(device, params);
    }
}
