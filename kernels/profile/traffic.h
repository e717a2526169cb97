/* The bytes that an operation cannot avoid reading: weights and cache, without padding or activations. Private to
 * kernels/. Those that take a device wait for it, and read the operation's arguments back. */
#ifndef TS_KERNELS_PROFILE_TRAFFIC_H
#define TS_KERNELS_PROFILE_TRAFFIC_H

#include "kernels/runtime/backend.h"

typedef struct ts_expert_use {
    int rows; /* without padding */
    int count;
    bool touched[TS_MAX_EXPERTS];
} ts_expert_use;

ts_expert_use ts_traffic_experts(ts_device *device, const ts_routing *routing);

/* Of the members that `touched` marks, or of all if it is NULL. */
double ts_traffic_matrix(const ts_matrix *matrix, const bool *touched);

/* Each key that any row sees, once. */
double ts_traffic_attention(ts_device *device, const ts_attention_params *params);

#endif
