/* The input is a KDTR container. The format has one spelling for given arrays, so writing out what was read must give
 * the input again. */
#include "common/base/buffer.h"
#include "common/formats/kdtr.h"
#include "tests/fuzz/fuzz.h"

static void put(ts_buffer *out, const void *data, size_t bytes) {
    REQUIRE(ts_buffer_append(out, data, bytes) == TS_OK);
}

static void put_integer(ts_buffer *out, uint64_t value, size_t bytes) {
    put(out, &value, bytes);
}

static void put_array(ts_buffer *out, const ts_kdtr_array *array) {
    put_integer(out, strlen(array->name), 2);
    put(out, array->name, strlen(array->name) + 1);
    put_integer(out, array->dtype, 1);
    put_integer(out, (uint64_t)array->rank, 1);
    put(out, array->shape, (size_t)array->rank * sizeof *array->shape);
    while (out->bytes % TS_KDTR_ALIGNMENT != 0) {
        put_integer(out, 0, 1);
    }
    put(out, array->data, array->bytes);
}

static void check_array(const ts_kdtr *file, const ts_kdtr_array *array) {
    REQUIRE(array->rank >= 0 && array->rank <= TS_KDTR_MAX_RANK && array->name[0] != '\0');
    double count = 1; /* a double cannot wrap around */
    for (int i = 0; i < array->rank; i++) {
        REQUIRE(array->shape[i] >= 0);
        count *= (double)array->shape[i];
    }
    size_t element_bytes = ts_kdtr_dtype_size(array->dtype);
    REQUIRE(element_bytes > 0 && count == (double)array->count && count * element_bytes == (double)array->bytes);
    REQUIRE(fuzz_lies_within(array->data, array->bytes, file->bytes, file->size));
    REQUIRE(((const uint8_t *)array->data - file->bytes) % TS_KDTR_ALIGNMENT == 0);
    ts_kdtr_array first;
    REQUIRE(ts_kdtr_find(file, array->name, &first));
    REQUIRE(first.name <= array->name && strcmp(first.name, array->name) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ts_kdtr file;
    ts_kdtr_array array;
    if (ts_kdtr_open(data, size, &file) != NULL) {
        REQUIRE(!ts_kdtr_next(&file, &array) && !ts_kdtr_find(&file, "a", &array));
        return 0;
    }
    fuzz_accepted++;
    uint64_t arrays = 0;
    for (ts_kdtr counter = file; ts_kdtr_next(&counter, &array);) {
        arrays++;
    }
    ts_buffer again = {0};
    put(&again, "KDTR", 4);
    put_integer(&again, TS_KDTR_VERSION, 4);
    put_integer(&again, arrays, 8);
    put_integer(&again, size, 8);
    while (ts_kdtr_next(&file, &array)) {
        check_array(&file, &array);
        put_array(&again, &array);
    }
    REQUIRE(again.bytes == size && memcmp(again.data, data, size) == 0);
    ts_buffer_free(&again);
    return 0;
}
