/* DFlash2's two convolutions along a block, one of a sublayer's input and one of its output. The input also gives each
 * row's offsets to both kernels. For one rank. */
#ifndef TS_COMMON_DECODER_CONVOLUTION_H
#define TS_COMMON_DECODER_CONVOLUTION_H

#include "common/decoder/layers.h"
#include "common/decoder/residual.h"

typedef struct ts_conv_weights {
    const float *base;  /* [2, taps, hidden] */
    ts_matrix *offsets; /* to [2, taps, groups] */
} ts_conv_weights;

/* Loads `module` in the loader's scope. */
ts_conv_weights ts_conv_load(ts_loader *loader, const char *module, const ts_decoder_config *config);

/* The activations, which serve every sublayer. */
typedef struct ts_conv {
    ts_device *device;
    ts_conv_config config;
    ts_view offsets;
    ts_view input, output; /* the sublayer's own */
} ts_conv;

ts_conv ts_conv_create(ts_arena *arena, const ts_decoder_config *config, const ts_residual *residual, int max_rows);

/* Queues the first, and gives the part as the sublayer takes it. */
ts_step_part ts_conv_before(const ts_conv *conv, const ts_conv_weights *weights, const ts_step_part *part);
/* Queues the second, into the update of the part that the first was given. */
void ts_conv_after(const ts_conv *conv, const ts_conv_weights *weights, const ts_step_part *part);

#endif
