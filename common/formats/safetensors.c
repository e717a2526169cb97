#include "common/formats/safetensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100 * 1000 * 1000, /* the format's own limit */
};

static const char METADATA[] = "__metadata__";

static const char *const DTYPE_NAMES[] = {
    [TS_F32] = "F32", [TS_BF16] = "BF16", [TS_F16] = "F16", [TS_I32] = "I32", [TS_I64] = "I64", [TS_U8] = "U8",
};

/* Reads a list of at most `capacity` sizes. Returns how many, or -1. Doubles hold them exactly below 2^53. */
static int read_sizes(const json_t *list, int64_t *out, size_t capacity) {
    if (!json_is_array(list) || json_array_size(list) > capacity) {
        return -1;
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        double size = json_number_value(entry);
        if (!json_is_number(entry) || size < 0 || size >= 0x1p53 || size != floor(size)) {
            return -1;
        }
        out[i] = (int64_t)size;
    }
    return (int)json_array_size(list);
}

static ts_status read_range(const ts_safetensors *file, const char *name, const json_t *entry, size_t *start,
                            size_t *bytes) {
    int64_t range[2] = {0};
    if (read_sizes(json_object_get(entry, "data_offsets"), range, 2) != 2 || range[0] > range[1]) {
        return TS_FAIL(TS_INVALID, "%s: tensor %s has malformed data_offsets", file->origin, name);
    }
    if ((uint64_t)range[1] > file->data_bytes) {
        return TS_FAIL(TS_INVALID, "%s: is truncated: tensor %s ends at byte %" PRId64 " of data that has %zu",
                       file->origin, name, range[1], file->data_bytes);
    }
    *start = (size_t)range[0];
    *bytes = (size_t)(range[1] - range[0]);
    return TS_OK;
}

static ts_status check_ranges(const ts_safetensors *file) {
    size_t left = file->data_bytes;
    const char *name;
    json_t *entry;
    json_object_foreach(file->header, name, entry) {
        size_t start = 0;
        size_t bytes = 0;
        TS_TRY(read_range(file, name, entry, &start, &bytes));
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
    TS_TRY(ts_json_parse(header, header_bytes, origin, &file.header));
    json_object_del(file.header, METADATA);
    ts_status status = check_ranges(&file);
    if (status != TS_OK) {
        ts_safetensors_close(&file);
    }
    *out = file;
    return status;
}

void ts_safetensors_close(ts_safetensors *file) {
    json_decref(file->header);
    *file = (ts_safetensors){0};
}

bool ts_safetensors_has(const ts_safetensors *file, const char *name) {
    return json_object_get(file->header, name) != NULL;
}

static ts_status read_dtype(const ts_safetensors *file, const char *name, const json_t *entry, ts_dtype *out) {
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (dtype == NULL) {
        return TS_FAIL(TS_INVALID, "%s: tensor %s has no dtype", file->origin, name);
    }
    for (size_t i = 0; i < sizeof DTYPE_NAMES / sizeof *DTYPE_NAMES; i++) {
        if (strcmp(DTYPE_NAMES[i], dtype) == 0) {
            *out = (ts_dtype)i;
            return TS_OK;
        }
    }
    return TS_FAIL(TS_UNSUPPORTED, "%s: tensor %s has the unsupported dtype %s", file->origin, name, dtype);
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
    const json_t *entry = json_object_get(file->header, name);
    if (entry == NULL) {
        return TS_FAIL(TS_NOT_FOUND, "%s: has no tensor %s", file->origin, name);
    }
    ts_tensor tensor = {.file = file->origin};
    size_t start = 0;
    size_t bytes = 0;
    TS_TRY(read_range(file, name, entry, &start, &bytes));
    TS_TRY(read_dtype(file, name, entry, &tensor.dtype));
    tensor.data = file->data + start;
    tensor.rank = read_sizes(json_object_get(entry, "shape"), tensor.shape, TS_MAX_TENSOR_RANK);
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
