#include "common/decoder/moe.h"

ts_moe_weights ts_moe_load(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks) {
    const ts_moe_config *moe = &config->moe;
    ts_mlp_shape shape = {config->hidden, moe->shared_width, ranks.rank, ranks.count};
    ts_moe_weights weights = {
        .shared = ts_mlp_load(loader, moe->gates_shared ? "mlp.shared_expert" : "mlp.shared_experts", &shape)};
    if (moe->gates_shared && weights.shared.down != NULL) {
        weights.shared_gate = ts_load_linear(loader, "mlp.shared_expert_gate", 1, config->hidden);
    }
    weights.router = ts_load_linear(loader, "mlp.gate", moe->experts, config->hidden);
    if (!moe->softmax_routing) {
        weights.routing_bias = ts_load_vector(loader, "mlp.gate.e_score_correction_bias", moe->experts);
    }
    shape.width = moe->expert_width;
    weights.experts = ts_mlp_load_experts(loader, "mlp.experts", moe->experts, &shape);
    return weights;
}

ts_moe ts_moe_create(ts_arena *arena, const ts_moe_config *config, const ts_residual *residual, ts_view shared_inner,
                     int max_rows) {
    size_t picks = (size_t)max_rows * config->experts_per_token;
    ts_moe moe = {.config = config,
                  .residual = *residual,
                  .shared_inner = shared_inner,
                  .routing = {.expert_count = config->experts, .top_k = config->experts_per_token}};
    moe.logits = ts_arena_view(arena, TS_F32, max_rows, config->experts);
    moe.shared_gates = config->gates_shared ? ts_arena_view(arena, TS_F32, max_rows, 1) : (ts_view){0};
    moe.routing.experts = ts_arena_alloc(arena, picks * sizeof(int32_t));
    moe.routing.weights = ts_arena_alloc(arena, picks * sizeof(float));
    moe.routing.plan =
        ts_arena_alloc(arena, ts_routing_plan_bytes(max_rows, config->experts, config->experts_per_token));
    moe.inner = ts_arena_view(arena, residual->normed.dtype, picks,
                              ts_mlp_widest_slice(config->expert_width, residual->ranks.count));
    ts_scratch_require(residual->scratch, picks * ts_view_row_bytes(residual->normed));
    return moe;
}

/* The gate scales the expert's inner values, which spares its output a pass of its own. */
static void gate_shared(const ts_moe *moe, const ts_moe_weights *weights, const ts_step_part *part) {
    ts_device *device = moe->residual.device;
    ts_project(device, moe->shared_gates, part->normed, weights->shared_gate, part->rows);
    ts_op_gate(device, &(ts_gate_params){.values = moe->shared_inner,
                                         .gates = moe->shared_gates,
                                         .rows = part->rows,
                                         .heads = 1,
                                         .width = ts_matrix_describe(weights->shared.down)->inputs,
                                         .is_per_head = true});
}

/* The shared experts, if the layer has them, run beside the router and the routed experts. */
void ts_moe_run(const ts_moe *moe, const ts_moe_weights *weights, const ts_step_part *part) {
    const ts_moe_config *config = moe->config;
    const ts_residual *residual = &moe->residual;
    ts_device *device = residual->device;
    ts_view outputs = {residual->scratch->data, residual->normed.dtype, residual->normed.stride}; /* [picks, hidden] */
    ts_routing routing = moe->routing;
    routing.rows = part->rows;
    int shared_rows = weights->shared.down != NULL ? routing.rows : 0;

    const ts_matmul_params inward[] = {{moe->logits, part->normed, weights->router, .rows = routing.rows},
                                       {moe->shared_inner, part->normed, weights->shared.gate_up, .rows = shared_rows}};
    ts_op_matmul_pair(device, inward);
    if (weights->shared_gate != NULL) {
        gate_shared(moe, weights, part);
    }
    ts_op_route(device, &(ts_route_params){.routing = routing,
                                           .logits = moe->logits.data,
                                           .bias = weights->routing_bias,
                                           .row_info = part->row_info,
                                           .groups = config->expert_groups,
                                           .kept_groups = config->kept_groups,
                                           .normalize = config->normalize_routing,
                                           .scale = config->routing_scale,
                                           .softmax = config->softmax_routing});
    ts_op_expert_matmul(
        device, &(ts_expert_matmul_params){moe->inner, part->normed, weights->experts.gate_up, .routing = routing});
    ts_op_matmul(device, &(ts_matmul_params){part->update, moe->shared_inner, weights->shared.down, .rows = shared_rows,
                                             .beside_previous = true});
    ts_op_expert_matmul(
        device, &(ts_expert_matmul_params){outputs, moe->inner, weights->experts.down, routing, .in_by_pick = true});
    ts_op_mix_experts(device, &(ts_mix_experts_params){.out = part->update.data,
                                                       .picks = outputs,
                                                       .routing = routing,
                                                       .width = part->update.stride,
                                                       .accumulate = weights->shared.down != NULL});
}
