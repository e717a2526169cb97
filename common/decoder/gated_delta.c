#include "common/decoder/gated_delta.h"

static ts_range key_heads_of(const ts_decoder_config *config, ts_ranks ranks) {
    return ts_shard(config->delta.key_heads, 1, ranks.rank, ranks.count);
}

static ts_range value_heads_of(const ts_decoder_config *config, ts_ranks ranks) {
    return ts_range_times(key_heads_of(config, ranks), config->delta.value_heads / config->delta.key_heads);
}

ts_delta_shape ts_gated_delta_share(const ts_decoder_config *config, ts_ranks ranks) {
    return (ts_delta_shape){key_heads_of(config, ranks).count, value_heads_of(config, ranks).count,
                            config->delta.key_width, config->delta.value_width};
}

static const float *from_element(const float *whole, int element) {
    return whole != NULL ? whole + element : NULL;
}

/* `parts` are the rank's queries, keys and values among the channels. */
static ts_delta_weights load_small(ts_loader *loader, ts_delta_shape whole, const ts_range parts[3], ts_range heads) {
    ts_delta_weights small = {
        .log_rate = from_element(ts_load_vector(loader, "linear_attn.A_log", whole.value_heads), heads.first),
        .rate_bias = from_element(ts_load_vector(loader, "linear_attn.dt_bias", whole.value_heads), heads.first)};
    small.norm = ts_load_vector(loader, "linear_attn.norm.weight", whole.value_width);
    const float *kernels = ts_load_floats(loader, "linear_attn.conv1d.weight",
                                          (ts_tensor_form){TS_F32, 3, {ts_delta_channels(whole), 1, TS_DELTA_TAPS}});
    for (int i = 0; i < 3; i++) {
        small.convolutions[i] = from_element(kernels, parts[i].first * TS_DELTA_TAPS);
    }
    return small;
}

ts_gated_delta_weights ts_gated_delta_load(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks) {
    ts_gated_delta_weights weights = {0};
    ts_delta_shape whole = config->delta;
    ts_range heads = value_heads_of(config, ranks);
    if (heads.count == 0) {
        return weights;
    }
    ts_range keys = ts_range_times(key_heads_of(config, ranks), whole.key_width);
    ts_range values = ts_range_times(heads, whole.value_width);
    int all_keys = whole.key_heads * whole.key_width;
    int all_values = whole.value_heads * whole.value_width;
    const ts_range parts[] = {keys, {all_keys + keys.first, keys.count}, {2 * all_keys + values.first, values.count}};
    weights.small = load_small(loader, whole, parts, heads);

    ts_weight channels = ts_find_weight(loader, "linear_attn.in_proj_qkv", ts_delta_channels(whole), config->hidden);
    ts_weight gates = ts_find_weight(loader, "linear_attn.in_proj_z", all_values, config->hidden);
    const ts_weight rows[] = {ts_weight_rows(channels, parts[0]), ts_weight_rows(channels, parts[1]),
                              ts_weight_rows(channels, parts[2]), ts_weight_rows(gates, values)};
    weights.heads = ts_load_matrix(loader, rows, 4);
    ts_weight rates[2];
    rates[0] =
        ts_weight_rows(ts_find_weight(loader, "linear_attn.in_proj_a", whole.value_heads, config->hidden), heads);
    rates[1] =
        ts_weight_rows(ts_find_weight(loader, "linear_attn.in_proj_b", whole.value_heads, config->hidden), heads);
    weights.rates = ts_load_matrix(loader, rates, 2);
    ts_weight output = ts_find_weight(loader, "linear_attn.out_proj", config->hidden, all_values);
    output = ts_weight_columns(loader, output, values);
    weights.output = ts_load_matrix(loader, &output, 1);
    return weights;
}

ts_gated_delta ts_gated_delta_create(ts_arena *arena, const ts_decoder_config *config, const ts_residual *residual,
                                     const ts_model_limits *limits) {
    ts_delta_shape shape = ts_gated_delta_share(config, residual->ranks);
    int layers = ts_recurrent_layers(config);
    int channels = ts_delta_channels(shape);
    int values = shape.value_heads * shape.value_width;
    ts_gated_delta mixer = {.device = residual->device, .small = ts_arena_alloc(arena, layers * sizeof *mixer.small)};
    ts_delta_params *params = &mixer.params;
    params->step =
        (ts_delta_step){.shape = shape, .layers = layers, .weights = mixer.small, .kept_rows = ts_max_outputs(limits)};
    size_t kept_rows = (size_t)layers * params->step.kept_rows;
    params->step.kept_heads = ts_arena_view(arena, limits->dtype, kept_rows, channels);
    params->step.kept_rates = ts_arena_view(arena, TS_F32, kept_rows, 2 * shape.value_heads);
    params->heads = ts_arena_view(arena, limits->dtype, limits->max_rows, channels + values);
    params->rates = ts_arena_view(arena, TS_F32, limits->max_rows, 2 * shape.value_heads);
    params->out = ts_arena_view(arena, limits->dtype, limits->max_rows, values);
    params->epsilon = config->norm_epsilon;
    return mixer;
}

void ts_gated_delta_add_layer(const ts_gated_delta *mixer, int layer, const ts_gated_delta_weights *weights) {
    if (mixer->small != NULL) {
        ts_device_copy(mixer->device, mixer->small + layer, &weights->small, sizeof weights->small);
    }
}

static ts_delta_step step_of(const ts_gated_delta *mixer, const ts_batch *batch, const ts_span_states *states,
                             const ts_cache *cache) {
    ts_delta_step step = mixer->params.step;
    step.states = cache->states;
    step.batch = *batch;
    step.span_states = states;
    return step;
}

void ts_gated_delta_run(const ts_gated_delta *mixer, const ts_gated_delta_weights *weights, const ts_step_part *part,
                        const ts_cache *cache, int layer) {
    if (weights->heads == NULL) {
        ts_clear_update(mixer->device, part->update, part->rows);
        return;
    }
    ts_delta_params params = mixer->params;
    params.step = step_of(mixer, &part->batch, part->span_states, cache);
    params.layer = layer;
    const ts_matmul_params inward[] = {{params.heads, part->normed, weights->heads, .rows = part->rows},
                                       {params.rates, part->normed, weights->rates, .rows = part->rows}};
    ts_op_matmul_pair(mixer->device, inward);
    ts_op_delta(mixer->device, &params);
    ts_project(mixer->device, part->update, params.out, weights->output, part->rows);
}

void ts_gated_delta_replay(const ts_gated_delta *mixer, const ts_batch *batch, const ts_span_states *states,
                           const ts_cache *cache, ts_paths paths) {
    if (mixer->params.step.shape.value_heads > 0) {
        ts_op_replay_paths(mixer->device, &(ts_replay_paths_params){step_of(mixer, batch, states, cache), paths});
    }
}
