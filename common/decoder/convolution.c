#include "common/decoder/convolution.h"

#include <stdio.h>

/* Of both convolutions, for one row. */
static int offset_count(const ts_decoder_config *config) {
    return 2 * config->conv.taps * (config->hidden / config->conv.group);
}

ts_conv_weights ts_conv_load(ts_loader *loader, const char *module, const ts_decoder_config *config) {
    char name[TS_MAX_TENSOR_NAME];
    snprintf(name, sizeof name, "%s.base_kernel", module);
    ts_conv_weights weights = {
        .base = ts_load_floats(loader, name, (ts_tensor_form){TS_F32, 3, {2, config->conv.taps, config->hidden}})};
    snprintf(name, sizeof name, "%s.kernel_projection", module);
    weights.offsets = ts_load_linear(loader, name, offset_count(config), config->hidden);
    return weights;
}

ts_conv ts_conv_create(ts_arena *arena, const ts_decoder_config *config, const ts_residual *residual, int max_rows) {
    ts_conv conv = {.device = residual->device, .config = config->conv};
    conv.offsets = ts_arena_view(arena, TS_F32, max_rows, offset_count(config));
    conv.input = ts_arena_view(arena, residual->normed.dtype, max_rows, config->hidden);
    conv.output = ts_arena_view(arena, TS_F32, max_rows, config->hidden);
    return conv;
}

static void convolve(const ts_conv *conv, const ts_conv_weights *weights, const ts_step_part *part, int side) {
    int hidden = conv->input.stride;
    ts_op_convolve(conv->device,
                   &(ts_convolve_params){.out = side == 0 ? conv->input : part->update,
                                         .in = side == 0 ? part->normed : conv->output,
                                         .base = weights->base + (size_t)side * conv->config.taps * hidden,
                                         .offsets = ts_view_from_column(conv->offsets, side * conv->offsets.stride / 2),
                                         .batch = part->batch,
                                         .width = hidden,
                                         .taps = conv->config.taps,
                                         .group = conv->config.group});
}

ts_step_part ts_conv_before(const ts_conv *conv, const ts_conv_weights *weights, const ts_step_part *part) {
    ts_project(conv->device, conv->offsets, part->normed, weights->offsets, part->rows);
    convolve(conv, weights, part, 0);
    ts_step_part inner = *part;
    inner.normed = conv->input;
    inner.update = conv->output;
    return inner;
}

void ts_conv_after(const ts_conv *conv, const ts_conv_weights *weights, const ts_step_part *part) {
    convolve(conv, weights, part, 1);
}
