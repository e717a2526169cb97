/* SwiGLU feed-forward layers: dense ones, and stacks of experts. A rank holds a slice of each one's width, and the
 * outputs of all the slices add up to the layer's. */
#ifndef TS_COMMON_DECODER_MLP_H
#define TS_COMMON_DECODER_MLP_H

#include "common/weights/loader.h"

typedef struct ts_mlp {
    ts_matrix *gate_up, *down; /* NULL if this rank has no slice */
} ts_mlp;

typedef struct ts_mlp_shape {
    int hidden, width;
    int rank, ranks;
} ts_mlp_shape;

/* The widest slice that any rank holds. */
int ts_mlp_widest_slice(int width, int ranks);

/* Loads gate_proj, up_proj and down_proj under `module`. */
ts_mlp ts_mlp_load(ts_loader *loader, const char *module, const ts_mlp_shape *shape);

/* Loads the experts under `module` as stacks. Every rank has a slice of every expert, so routing cannot load one rank
 * more than another; where the width does not divide, the wider slices go round the ranks from expert to expert. */
ts_mlp ts_mlp_load_experts(ts_loader *loader, const char *module, int count, const ts_mlp_shape *shape);

/* out = down(silu(gate in) * up in), for a dense one. `inner` is scratch, at least as wide as the slice. */
void ts_mlp_run(ts_device *device, const ts_mlp *mlp, ts_view out, ts_view in, ts_view inner, int rows);

#endif
