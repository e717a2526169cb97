/* The input is a safetensors file. Every tensor that it yields must lie within it, and the fast reader of headers must
 * agree with Jansson on whatever it takes. */
#include "common/formats/safetensors.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static const char ORIGIN[] = "input";

static bool same_text(ts_header_text a, ts_header_text b) {
    return a.bytes == b.bytes && (a.bytes == 0 || memcmp(a.data, b.data, (size_t)a.bytes) == 0);
}

static void check_same_entries(const ts_safetensors_header *fast, const ts_safetensors_header *general) {
    REQUIRE(ts_safetensors_header_count(fast) == ts_safetensors_header_count(general));
    for (size_t i = 0; i < ts_safetensors_header_count(fast); i++) {
        const ts_header_entry *a = (const ts_header_entry *)fast->entries.data + i;
        const ts_header_entry *b = (const ts_header_entry *)general->entries.data + i;
        REQUIRE(same_text(a->name, b->name) && same_text(a->dtype, b->dtype));
        REQUIRE(a->rank == b->rank && memcmp(a->shape, b->shape, sizeof a->shape) == 0);
        REQUIRE(a->range_count == b->range_count && memcmp(a->range, b->range, sizeof a->range) == 0);
    }
}

/* A leading space keeps a header from the fast reader. */
static void compare_readers(const char *text, size_t bytes) {
    char *exact = fuzz_copy(text, bytes);
    ts_safetensors_header fast;
    if (ts_safetensors_header_read(exact, bytes, ORIGIN, &fast) == TS_OK && fast.parsed == NULL) {
        char *spaced = fuzz_copy(text - 1, bytes + 1);
        spaced[0] = ' ';
        ts_safetensors_header general;
        REQUIRE(ts_safetensors_header_read(spaced, bytes + 1, ORIGIN, &general) == TS_OK && general.parsed != NULL);
        check_same_entries(&fast, &general);
        ts_safetensors_header_free(&general);
        free(spaced);
    }
    ts_safetensors_header_free(&fast);
    free(exact);
}

static void check_tensor(const ts_safetensors *file, const char *name) {
    REQUIRE(ts_safetensors_has(file, name));
    ts_tensor tensor;
    ts_status status = ts_safetensors_tensor(file, name, &tensor);
    if (status != TS_OK) {
        REQUIRE(status == TS_INVALID || status == TS_UNSUPPORTED);
        return;
    }
    REQUIRE(tensor.rank >= 0 && tensor.rank <= TS_MAX_TENSOR_RANK);
    double bytes = (double)ts_dtype_size(tensor.dtype); /* a double cannot wrap around */
    for (int i = 0; i < tensor.rank; i++) {
        REQUIRE(tensor.shape[i] >= 0);
        bytes *= (double)tensor.shape[i];
    }
    REQUIRE(bytes <= (double)file->data_bytes);
    REQUIRE(fuzz_lies_within(tensor.data, (size_t)bytes, file->data, file->data_bytes));
}

static void check_file(const uint8_t *data, size_t size) {
    ts_safetensors file;
    ts_status status = ts_safetensors_open(data, size, ORIGIN, &file);
    if (status != TS_OK) {
        REQUIRE(status == TS_INVALID && strncmp(ts_error_message(), ORIGIN, strlen(ORIGIN)) == 0);
        return;
    }
    fuzz_accepted++;
    REQUIRE(fuzz_lies_within(file.data, file.data_bytes, data, size));
    const ts_header_entry *entries = file.header.entries.data;
    for (size_t i = 0; i < ts_safetensors_header_count(&file.header); i++) {
        char *name = strndup(entries[i].name.data, (size_t)entries[i].name.bytes);
        check_tensor(&file, name);
        free(name);
    }
    ts_safetensors_close(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_file(data, size);
    uint64_t header_bytes = 0;
    if (size > sizeof header_bytes) {
        memcpy(&header_bytes, data, sizeof header_bytes);
        size_t left = size - sizeof header_bytes;
        compare_readers((const char *)data + sizeof header_bytes, header_bytes < left ? header_bytes : left);
    }
    return 0;
}
