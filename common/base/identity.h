/* Names by which one service tells another what it runs on. */
#ifndef TS_COMMON_BASE_IDENTITY_H
#define TS_COMMON_BASE_IDENTITY_H

#include "kernels/device.h"

enum {
    TS_IDENTITY_BYTES = 256
};

/* A GPU's UUID, or for a CPU the host's name. */
void ts_device_identity(const ts_device_info *device, char out[TS_IDENTITY_BYTES]);

/* All that decides the bits of a model's logits, besides the model. */
void ts_numerics_identity(const ts_device_info *device, ts_dtype dtype, int ranks, const char *kernels,
                          char out[TS_IDENTITY_BYTES]);

#endif
