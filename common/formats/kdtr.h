/* Reads KDTR, a container of named arrays, from a range of bytes; docs/kdtr.md defines the format. It allocates
 * nothing, trusts nothing in the bytes, and needs only the C library. */
#ifndef TS_COMMON_FORMATS_KDTR_H
#define TS_COMMON_FORMATS_KDTR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    TS_KDTR_VERSION = 1,
    TS_KDTR_HEADER_BYTES = 24,
    TS_KDTR_ALIGNMENT = 64,
    TS_KDTR_MAX_RANK = 8,
};

/* The values are the stored codes. */
typedef enum ts_kdtr_dtype {
    TS_KDTR_F32 = 1,
    TS_KDTR_BF16 = 2,
    TS_KDTR_F16 = 3,
    TS_KDTR_F64 = 4,
    TS_KDTR_I32 = 5,
    TS_KDTR_I64 = 6,
    TS_KDTR_U8 = 7,
    TS_KDTR_U32 = 8,
} ts_kdtr_dtype;

/* Its pointers are into the container's bytes. */
typedef struct ts_kdtr_array {
    const char *name; /* ends with NUL */
    ts_kdtr_dtype dtype;
    int rank;
    int64_t shape[TS_KDTR_MAX_RANK];
    size_t count;     /* elements */
    size_t bytes;     /* of the data */
    const void *data; /* row-major and little-endian, a multiple of TS_KDTR_ALIGNMENT bytes into the container */
} ts_kdtr_array;

/* A checked container, and a place in it. It borrows the bytes, and may be copied. */
typedef struct ts_kdtr {
    const uint8_t *bytes;
    size_t size;
    size_t offset; /* of the array that ts_kdtr_next gives next */
} ts_kdtr;

/* Bytes an element, or 0 for an unknown code. */
static inline size_t ts_kdtr_dtype_size(unsigned code) {
    static const uint8_t sizes[] = {
        [TS_KDTR_F32] = 4, [TS_KDTR_BF16] = 2, [TS_KDTR_F16] = 2, [TS_KDTR_F64] = 8,
        [TS_KDTR_I32] = 4, [TS_KDTR_I64] = 8,  [TS_KDTR_U8] = 1,  [TS_KDTR_U32] = 4,
    };
    return code < sizeof sizes ? sizes[code] : 0;
}

/* ---- Parsing, private to this file. Functions that return a string give NULL, or the reason for failure. ---- */

#define TS_KDTR_CUT_SHORT "is cut short"

static inline uint64_t ts_kdtr_integer(const uint8_t *bytes, int size) {
    uint64_t value = 0;
    for (int i = 0; i < size; i++) {
        value |= (uint64_t)bytes[i] << (8 * i);
    }
    return value;
}

/* Steps over `count` bytes and returns the first, or NULL if fewer are left. */
static inline const uint8_t *ts_kdtr_take(ts_kdtr *file, uint64_t count) {
    if (count > file->size - file->offset) {
        return NULL;
    }
    const uint8_t *first = file->bytes + file->offset;
    file->offset += (size_t)count;
    return first;
}

static inline const char *ts_kdtr_parse_name(ts_kdtr *file, ts_kdtr_array *array) {
    const uint8_t *field = ts_kdtr_take(file, 2);
    size_t length = field ? (size_t)ts_kdtr_integer(field, 2) : 0;
    const uint8_t *name = field ? ts_kdtr_take(file, length + 1) : NULL;
    if (!name) {
        return TS_KDTR_CUT_SHORT;
    }
    if (length == 0 || memchr(name, 0, length + 1) != name + length) {
        return "has a malformed array name";
    }
    array->name = (const char *)name;
    return NULL;
}

/* Reads the type and the shape, and gives the number of elements. */
static inline const char *ts_kdtr_parse_shape(ts_kdtr *file, ts_kdtr_array *array, uint64_t *count) {
    const uint8_t *fields = ts_kdtr_take(file, 2);
    if (!fields) {
        return TS_KDTR_CUT_SHORT;
    }
    uint64_t extent = ts_kdtr_dtype_size(fields[0]); /* bytes, counting empty dimensions as 1 */
    if (extent == 0) {
        return "has an array of an unknown type";
    }
    if (fields[1] > TS_KDTR_MAX_RANK) {
        return "has an array with too many dimensions";
    }
    array->dtype = (ts_kdtr_dtype)fields[0];
    array->rank = fields[1];
    *count = 1;
    for (int i = 0; i < array->rank; i++) {
        const uint8_t *field = ts_kdtr_take(file, 8);
        if (!field) {
            return TS_KDTR_CUT_SHORT;
        }
        uint64_t size = ts_kdtr_integer(field, 8);
        if (size > INT64_MAX / extent) {
            return "has an array whose size overflows";
        }
        array->shape[i] = (int64_t)size;
        extent *= size ? size : 1;
        *count *= size;
    }
    return NULL;
}

static inline const char *ts_kdtr_parse_array(ts_kdtr *file, ts_kdtr_array *array) {
    *array = (ts_kdtr_array){0};
    uint64_t count = 0;
    const char *reason = ts_kdtr_parse_name(file, array);
    reason = reason ? reason : ts_kdtr_parse_shape(file, array, &count);
    if (reason) {
        return reason;
    }
    while (file->offset % TS_KDTR_ALIGNMENT != 0) {
        const uint8_t *padding = ts_kdtr_take(file, 1);
        if (!padding || *padding != 0) {
            return padding ? "has padding that is not zero" : TS_KDTR_CUT_SHORT;
        }
    }
    uint64_t bytes = count * ts_kdtr_dtype_size(array->dtype);
    array->data = ts_kdtr_take(file, bytes);
    if (!array->data) {
        return TS_KDTR_CUT_SHORT;
    }
    array->count = (size_t)count;
    array->bytes = (size_t)bytes;
    return NULL;
}

/* ---- Reading ---- */

/* Checks the whole container, without touching the arrays' data. Returns NULL, or else a constant reason that reads
 * well after a file's name, such as "is cut short"; *out then holds no arrays. */
static inline const char *ts_kdtr_open(const void *bytes, size_t size, ts_kdtr *out) {
    *out = (ts_kdtr){0};
    ts_kdtr file = {.bytes = bytes, .size = size};
    if (size > 0 && memcmp(bytes, "KDTR", size < 4 ? size : 4) != 0) {
        return "is not a KDTR file";
    }
    const uint8_t *header = ts_kdtr_take(&file, TS_KDTR_HEADER_BYTES);
    if (!header) {
        return TS_KDTR_CUT_SHORT;
    }
    if (ts_kdtr_integer(header + 4, 4) != TS_KDTR_VERSION) { /* with the three reserved bytes, which are zero */
        return "has an unknown KDTR version";
    }
    uint64_t total = ts_kdtr_integer(header + 16, 8);
    if (total > size) {
        return TS_KDTR_CUT_SHORT;
    }
    ts_kdtr rest = file;
    for (uint64_t left = ts_kdtr_integer(header + 8, 8); left > 0; left--) {
        ts_kdtr_array array;
        const char *reason = ts_kdtr_parse_array(&rest, &array);
        if (reason) {
            return reason;
        }
    }
    if (rest.offset != size || total != size) {
        return "has bytes after its last array";
    }
    *out = file;
    return NULL;
}

/* Gives the arrays in stored order, and false after the last. */
static inline bool ts_kdtr_next(ts_kdtr *file, ts_kdtr_array *out) {
    return ts_kdtr_parse_array(file, out) == NULL;
}

/* Finds the first array of that name, wherever ts_kdtr_next has got to. The time is linear in the number of arrays. */
static inline bool ts_kdtr_find(const ts_kdtr *file, const char *name, ts_kdtr_array *out) {
    ts_kdtr rest = {.bytes = file->bytes, .size = file->size, .offset = file->size ? TS_KDTR_HEADER_BYTES : 0};
    while (ts_kdtr_next(&rest, out)) {
        if (strcmp(out->name, name) == 0) {
            return true;
        }
    }
    return false;
}

#endif
