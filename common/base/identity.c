#include "common/base/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

void ts_digest_print(uint64_t digest, char out[TS_DIGEST_BYTES]) {
    snprintf(out, TS_DIGEST_BYTES, "%016" PRIx64, digest);
}

void ts_device_identity(const ts_device_info *device, char out[TS_IDENTITY_BYTES]) {
    if (device->kind != TS_DEVICE_CPU || gethostname(out, TS_IDENTITY_BYTES) != 0) {
        snprintf(out, TS_IDENTITY_BYTES, "%s", device->uuid);
    }
}

void ts_numerics_identity(const ts_device_info *device, ts_dtype dtype, int ranks, const char *kernels,
                          char out[TS_IDENTITY_BYTES]) {
    /* A CPU's name has its number of threads, which changes no bit. */
    snprintf(out, TS_IDENTITY_BYTES, "treespec %s on %d x %s in %s, with %s kernels%s", TS_VERSION, ranks,
             device->kind == TS_DEVICE_CPU ? "CPU" : device->name, ts_dtype_name(dtype), kernels,
             device->hopper_paths ? " for Hopper" : "");
}
