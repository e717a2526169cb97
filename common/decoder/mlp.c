#include "common/decoder/mlp.h"

#include "common/decoder/residual.h"

#include <stdio.h>

static ts_range slice_of(const ts_mlp_shape *shape, int part) {
    return ts_shard(shape->width, ts_input_unit(shape->width), part % shape->ranks, shape->ranks);
}

int ts_mlp_widest_slice(int width, int ranks) {
    return slice_of(&(ts_mlp_shape){.width = width, .ranks = ranks}, 0).count;
}

/* Whole, before a rank takes its slice. */
typedef struct projections {
    ts_weight gate, up, down;
} projections;

static ts_weight find_projection(ts_loader *loader, const char *module, const char *projection, int rows, int columns) {
    char name[TS_MAX_TENSOR_NAME];
    snprintf(name, sizeof name, "%s.%s", module, projection);
    return ts_find_weight(loader, name, rows, columns);
}

static projections find_projections(ts_loader *loader, const char *module, const ts_mlp_shape *shape) {
    projections found;
    found.gate = find_projection(loader, module, "gate_proj", shape->width, shape->hidden);
    found.up = find_projection(loader, module, "up_proj", shape->width, shape->hidden);
    found.down = find_projection(loader, module, "down_proj", shape->hidden, shape->width);
    return found;
}

/* Each expert is a module of its own, or else all lie in two tensors, as transformers 5 holds them. */
static projections find_expert(ts_loader *loader, const char *module, int expert, int count,
                               const ts_mlp_shape *shape) {
    char name[TS_MAX_TENSOR_NAME / 2];
    snprintf(name, sizeof name, "%s.gate_up_proj", module);
    if (!ts_loader_has(loader, name)) {
        snprintf(name, sizeof name, "%s.%d", module, expert);
        return find_projections(loader, name, shape);
    }
    ts_weight both = ts_find_stacked_weight(loader, name, expert, count, 2 * shape->width, shape->hidden);
    snprintf(name, sizeof name, "%s.down_proj", module);
    return (projections){.gate = ts_weight_rows(both, (ts_range){0, shape->width}),
                         .up = ts_weight_rows(both, (ts_range){shape->width, shape->width}),
                         .down = ts_find_stacked_weight(loader, name, expert, count, shape->hidden, shape->width)};
}

/* The stacks' members are `width` wide, or as narrow as the last rank's slice where `pattern` says so. */
typedef struct stack_size {
    int count, width;
    ts_uneven_shards pattern;
} stack_size;

static void load_member(ts_loader *loader, ts_mlp *mlp, const projections *whole, int member, const ts_mlp_shape *shape,
                        stack_size size) {
    ts_range slice = slice_of(shape, shape->rank + member);
    const ts_weight gate_up[] = {ts_weight_rows(whole->gate, slice), ts_weight_rows(whole->up, slice)};
    ts_weight down = ts_weight_columns(loader, whole->down, slice);
    if (member == 0) {
        int narrow = size.pattern.period > 0 ? slice_of(shape, shape->ranks - 1).count : size.width;
        ts_matrix_shape inward = {size.count, size.width, shape->hidden, .gated = true, .narrow = size.pattern};
        ts_matrix_shape outward = {size.count, shape->hidden, size.width, .narrow = size.pattern};
        inward.narrow.outputs = outward.narrow.inputs = narrow;
        inward.narrow.inputs = outward.narrow.outputs = shape->hidden;
        ts_weight like = ts_weight_like_all(gate_up, 2);
        mlp->gate_up = ts_matrix_for(loader, inward, &like);
        mlp->down = ts_matrix_for(loader, outward, &down);
    }
    ts_load_member(loader, mlp->gate_up, member, gate_up, 2);
    ts_load_member(loader, mlp->down, member, &down, 1);
}

ts_mlp ts_mlp_load(ts_loader *loader, const char *module, const ts_mlp_shape *shape) {
    ts_mlp mlp = {0};
    int width = slice_of(shape, shape->rank).count;
    if (width > 0) {
        projections whole = find_projections(loader, module, shape);
        load_member(loader, &mlp, &whole, 0, shape, (stack_size){.count = 1, .width = width});
    }
    return mlp;
}

ts_mlp ts_mlp_load_experts(ts_loader *loader, const char *module, int count, const ts_mlp_shape *shape) {
    ts_mlp mlp = {0};
    stack_size size = {.count = count, .width = slice_of(shape, 0).count};
    int wider_slices = shape->width / ts_input_unit(shape->width) % shape->ranks;
    if (wider_slices > 0) {
        size.pattern = (ts_uneven_shards){.period = shape->ranks, .phase = shape->rank, .full = wider_slices};
    }
    int loaded =
        ts_loader_assumes(loader) ? 1 : count; /* the first makes the stacks, and fills them if they are random */
    for (int expert = 0; expert < loaded && loader->status == TS_OK; expert++) {
        projections whole = find_expert(loader, module, expert, count, shape);
        load_member(loader, &mlp, &whole, expert, shape, size);
    }
    return mlp;
}

void ts_mlp_run(ts_device *device, const ts_mlp *mlp, ts_view out, ts_view in, ts_view inner, int rows) {
    ts_project(device, inner, in, mlp->gate_up, rows);
    ts_project(device, out, inner, mlp->down, rows);
}
