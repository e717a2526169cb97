/* Reads the safetensors format from a range of bytes, and trusts nothing in them: an 8-byte little-endian length, a
 * JSON header of that length, then the tensors' data. */
#ifndef TS_COMMON_FORMATS_SAFETENSORS_H
#define TS_COMMON_FORMATS_SAFETENSORS_H

#include "common/formats/safetensors_header.h"

/* Borrows the bytes and the origin. A zeroed one holds no tensors. */
typedef struct ts_safetensors {
    ts_safetensors_header header;
    const char *data;
    size_t data_bytes;
    const char *origin; /* names the bytes in errors */
} ts_safetensors;

/* Checks that the tensors' ranges lie within the bytes and add up to them, without touching their data. */
ts_status ts_safetensors_open(const void *bytes, size_t size, const char *origin, ts_safetensors *out);
void ts_safetensors_close(ts_safetensors *file);

bool ts_safetensors_has(const ts_safetensors *file, const char *name);

/* A tensor's type and shape are checked only here, so one that is never asked for may be of any kind. */
ts_status ts_safetensors_tensor(const ts_safetensors *file, const char *name, ts_tensor *out);

#endif
