#include "common/model/mlp.h"

#include "common/model/residual.h"

#include <stdio.h>

static ts_weight find_projection(ts_loader *loader, const char *module, const char *projection, int rows, int columns) {
    char name[TS_MAX_TENSOR_NAME];
    snprintf(name, sizeof name, "%s.%s", module, projection);
    return ts_find_weight(loader, name, rows, columns);
}

void ts_mlp_load(ts_loader *loader, ts_mlp *mlp, const char *module, int member, const ts_mlp_shape *shape) {
    ts_weight gate_up[2];
    gate_up[0] =
        ts_weight_rows(find_projection(loader, module, "gate_proj", shape->width, shape->hidden), shape->slice);
    gate_up[1] = ts_weight_rows(find_projection(loader, module, "up_proj", shape->width, shape->hidden), shape->slice);
    ts_weight down = find_projection(loader, module, "down_proj", shape->hidden, shape->width);
    down = ts_weight_columns(loader, down, shape->slice);
    ts_load_member(loader, &mlp->gate_up, member, shape->count, gate_up, 2, true);
    ts_load_member(loader, &mlp->down, member, shape->count, &down, 1, false);
}

void ts_mlp_run(ts_device *device, const ts_mlp *mlp, ts_view out, ts_view in, ts_view inner, int rows) {
    ts_project(device, inner, in, mlp->gate_up, rows);
    ts_project(device, out, inner, mlp->down, rows);
}
