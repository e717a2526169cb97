/* Names by which one service tells another what it runs on. */
#ifndef TS_COMMON_BASE_IDENTITY_H
#define TS_COMMON_BASE_IDENTITY_H

#include "kernels/device.h"

#include <stdint.h>

enum {
    TS_IDENTITY_BYTES = 256,
    TS_DIGEST_BYTES = 17,
};

/* As 16 hexadecimal digits. */
void ts_digest_print(uint64_t digest, char out[TS_DIGEST_BYTES]);

/* A GPU's UUID, or for a CPU the host's name. */
void ts_device_identity(const ts_device_info *device, char out[TS_IDENTITY_BYTES]);

/* All that decides the bits of a model's logits, besides the model. */
void ts_numerics_identity(const ts_device_info *device, ts_dtype dtype, int ranks, const char *kernels,
                          char out[TS_IDENTITY_BYTES]);

#endif
