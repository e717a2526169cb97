#include "common/formats/safetensors.h"

#include <inttypes.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100 * 1000 * 1000, /* the format's own limit */
};

static const char *const DTYPE_NAMES[] = {
    [TS_F32] = "F32", [TS_BF16] = "BF16", [TS_F16] = "F16",         [TS_I32] = "I32",
    [TS_I64] = "I64", [TS_U8] = "U8",     [TS_F8_E4M3] = "F8_E4M3",
};

static size_t entry_bytes(const ts_header_entry *entry) {
    return (size_t)(entry->range[1] - entry->range[0]);
}

static ts_status check_range(const ts_safetensors *file, const ts_header_entry *entry) {
    if (entry->range_count != 2 || entry->range[0] > entry->range[1]) {
        return TS_FAIL(TS_INVALID, "%s: tensor %.*s has malformed data_offsets", file->origin, entry->name.bytes,
                       entry->name.data);
    }
    if ((uint64_t)entry->range[1] > file->data_bytes) {
        return TS_FAIL(TS_INVALID, "%s: is truncated: tensor %.*s ends at byte %" PRId64 " of data that has %zu",
                       file->origin, entry->name.bytes, entry->name.data, entry->range[1], file->data_bytes);
    }
    return TS_OK;
}

static ts_status check_ranges(const ts_safetensors *file) {
    size_t left = file->data_bytes;
    const ts_header_entry *entries = file->header.entries.data;
    for (size_t i = 0; i < ts_safetensors_header_count(&file->header); i++) {
        TS_TRY(check_range(file, &entries[i]));
    }
    for (size_t i = 0; i < ts_safetensors_header_count(&file->header); i++) {
        size_t bytes = entry_bytes(&entries[i]);
        if (bytes > left) {
            return TS_FAIL(TS_INVALID, "%s: has tensors that overlap", file->origin);
        }
        left -= bytes;
    }
    if (left > 0) {
        return TS_FAIL(TS_INVALID, "%s: has %zu bytes that belong to no tensor", file->origin, left);
    }
    return TS_OK;
}

ts_status ts_safetensors_open(const void *bytes, size_t size, const char *origin, ts_safetensors *out) {
    *out = (ts_safetensors){0};
    if (size < LENGTH_BYTES) {
        return TS_FAIL(TS_INVALID, "%s: is truncated: it has only %zu bytes", origin, size);
    }
    uint64_t header_bytes;
    memcpy(&header_bytes, bytes, LENGTH_BYTES);
    if (header_bytes == 0 || header_bytes > MAX_HEADER_BYTES) {
        return TS_FAIL(TS_INVALID, "%s: is not a safetensors file: its header claims %" PRIu64 " bytes", origin,
                       header_bytes);
    }
    if (header_bytes > size - LENGTH_BYTES) {
        return TS_FAIL(TS_INVALID, "%s: is truncated: its header needs %" PRIu64 " bytes, and the file has %zu", origin,
                       header_bytes + LENGTH_BYTES, size);
    }
    const char *header = (const char *)bytes + LENGTH_BYTES;
    ts_safetensors file = {
        .data = header + header_bytes, .data_bytes = size - LENGTH_BYTES - header_bytes, .origin = origin};
    ts_status status = ts_safetensors_header_read(header, header_bytes, origin, &file.header);
    if (status == TS_OK) {
        status = check_ranges(&file);
    }
    if (status != TS_OK) {
        ts_safetensors_close(&file);
    }
    *out = file;
    return status;
}

void ts_safetensors_close(ts_safetensors *file) {
    ts_safetensors_header_free(&file->header);
    *file = (ts_safetensors){0};
}

bool ts_safetensors_has(const ts_safetensors *file, const char *name) {
    return ts_safetensors_header_find(&file->header, name) != NULL;
}

static ts_status read_dtype(const ts_safetensors *file, const char *name, ts_header_text dtype, ts_dtype *out) {
    if (dtype.bytes == 0) {
        return TS_FAIL(TS_INVALID, "%s: tensor %s has no dtype", file->origin, name);
    }
    for (size_t i = 0; i < sizeof DTYPE_NAMES / sizeof *DTYPE_NAMES; i++) {
        if (strncmp(DTYPE_NAMES[i], dtype.data, (size_t)dtype.bytes) == 0 && DTYPE_NAMES[i][dtype.bytes] == '\0') {
            *out = (ts_dtype)i;
            return TS_OK;
        }
    }
    return TS_FAIL(TS_UNSUPPORTED, "%s: tensor %s has the unsupported dtype %.*s", file->origin, name, dtype.bytes,
                   dtype.data);
}

static bool shape_fills(const ts_tensor *tensor, size_t bytes) {
    size_t needed = ts_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) {
        if (__builtin_mul_overflow(needed, tensor->shape[i], &needed)) {
            return false;
        }
    }
    return needed == bytes;
}

ts_status ts_safetensors_tensor(const ts_safetensors *file, const char *name, ts_tensor *out) {
    const ts_header_entry *entry = ts_safetensors_header_find(&file->header, name);
    if (entry == NULL) {
        return TS_FAIL(TS_NOT_FOUND, "%s: has no tensor %s", file->origin, name);
    }
    ts_tensor tensor = {.data = file->data + entry->range[0], .rank = entry->rank, .file = file->origin};
    memcpy(tensor.shape, entry->shape, sizeof tensor.shape);
    size_t bytes = entry_bytes(entry);
    TS_TRY(read_dtype(file, name, entry->dtype, &tensor.dtype));
    if (tensor.rank < 0) {
        return TS_FAIL(TS_INVALID, "%s: the shape of tensor %s is not a list of at most %d sizes", file->origin, name,
                       TS_MAX_TENSOR_RANK);
    }
    if (!shape_fills(&tensor, bytes)) {
        return TS_FAIL(TS_INVALID, "%s: the shape and dtype of tensor %s do not match its %zu bytes", file->origin,
                       name, bytes);
    }
    *out = tensor;
    return TS_OK;
}
