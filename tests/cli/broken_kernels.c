/* Small mistakes in operations, which the linker puts into a copy of treespec so that its benchmark's checks can be
 * seen to fail. They work on a CPU only. */
#include "kernels/ops.h"

#define BREAK(operation)                                                                                               \
    void __real_ts_op_##operation(ts_device *device, const ts_##operation##_params *params);                           \
    void __wrap_ts_op_##operation(ts_device *device, const ts_##operation##_params *params);                           \
    void __wrap_ts_op_##operation(ts_device *device, const ts_##operation##_params *params)

/* Leaves the last row unwritten. */
BREAK(matmul) {
    ts_matmul_params broken = *params;
    broken.rows--;
    __real_ts_op_matmul(device, &broken);
}

/* Reads the next row's input. */
BREAK(expert_matmul) {
    ts_expert_matmul_params broken = *params;
    broken.in = ts_view_from_row(params->in, params->in_by_pick ? 0 : 1);
    __real_ts_op_expert_matmul(device, &broken);
}

/* Takes a tree's first nodes for each node's ancestors. The reference, which has fewer heads, is spared. */
BREAK(attention) {
    for (int row = 0; params->shape.heads >= 8 && row < params->batch.row_count; row++) {
        params->batch.mask[row * TS_MASK_WORDS] = UINT32_MAX;
    }
    __real_ts_op_attention(device, params);
}

/* Skips the last layer. */
BREAK(compact) {
    ts_compact_params broken = *params;
    broken.layers--;
    __real_ts_op_compact(device, &broken);
}
