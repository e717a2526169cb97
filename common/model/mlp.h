/* SwiGLU feed-forward layers: dense ones, and stacks of experts. */
#ifndef TS_COMMON_MODEL_MLP_H
#define TS_COMMON_MODEL_MLP_H

#include "common/model/loader.h"

typedef struct ts_mlp {
    ts_matrix *gate_up, *down;
} ts_mlp;

typedef struct ts_mlp_shape {
    int hidden, width;
    ts_range slice; /* the part of the width to load; the outputs of all the slices add up to the layer's */
    int count;      /* members of the stack */
} ts_mlp_shape;

/* Loads gate_proj, up_proj and down_proj under `module` as one member. Member 0 comes first. */
void ts_mlp_load(ts_loader *loader, ts_mlp *mlp, const char *module, int member, const ts_mlp_shape *shape);

/* out = down(silu(gate in) * up in), for a stack of one. `inner` is scratch, at least as wide as the slice. */
void ts_mlp_run(ts_device *device, const ts_mlp *mlp, ts_view out, ts_view in, ts_view inner, int rows);

#endif
