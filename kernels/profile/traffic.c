#include "kernels/profile/traffic.h"

#include "kernels/math/visibility.h"

#include <stdlib.h>

/* A copy that the caller frees, or NULL if the queue has failed. */
static void *read_back(ts_device *device, const void *from, size_t bytes) {
    void *copy = malloc(bytes);
    if (copy == NULL) {
        ts_device_fail(device, TS_EXHAUSTED, "out of host memory");
    }
    ts_device_copy(device, copy, from, bytes);
    if (device->backend->wait != NULL) {
        device->backend->wait(device);
    }
    if (device->failure != TS_OK) {
        free(copy);
        return NULL;
    }
    return copy;
}

ts_expert_use ts_traffic_experts(ts_device *device, const ts_routing *routing) {
    ts_expert_use use = {0};
    size_t picks = (size_t)routing->rows * routing->top_k;
    int32_t *experts = read_back(device, routing->experts, picks * sizeof *experts);
    for (size_t pick = 0; experts != NULL && pick < picks; pick++) {
        if (experts[pick] >= 0) {
            use.rows += pick % routing->top_k == 0;
            use.count += !use.touched[experts[pick]];
            use.touched[experts[pick]] = true;
        }
    }
    free(experts);
    return use;
}

double ts_traffic_matrix(const ts_matrix *matrix, const bool *touched) {
    double bytes = 0;
    for (int index = 0; index < matrix->shape.count; index++) {
        if (touched == NULL || touched[index]) {
            ts_member member = ts_member_of(matrix, index);
            double rows = matrix->shape.gated ? 2 * member.outputs : member.outputs;
            bytes += rows * (member.value_row_bytes + member.scale_row_bytes);
        }
    }
    return bytes;
}

double ts_traffic_attention(ts_device *device, const ts_attention_params *params) {
    ts_span *spans = read_back(device, params->batch.spans, params->batch.span_count * sizeof *spans);
    double keys = 0;
    for (int i = 0; spans != NULL && i < params->batch.span_count; i++) {
        int seen_prefix = params->window > 0 ? ts_min(spans[i].prefix, params->window - 1) : spans[i].prefix;
        keys += spans[i].rows > 0 ? seen_prefix + spans[i].rows : 0;
    }
    free(spans);
    const ts_attention_shape *shape = &params->shape;
    return params->fp8.rows.data != NULL
               ? keys * params->fp8.rows.stride
               : keys * shape->kv_heads * ts_cached_head_width(shape) * (double)ts_dtype_size(params->cache.dtype);
}
