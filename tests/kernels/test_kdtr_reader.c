/* The C reader of KDTR: the bytes that it must always read, and the damage that it must refuse. */
#include "tests/support/bundle.h"

/* Version 1, with two arrays: "ids", i32 [2], and "é", bf16 [1, 3]. These bytes must always be readable. */
static const uint8_t GOLDEN[] = "KDTR\1\0\0\0"
                                "\2\0\0\0\0\0\0\0"
                                "\x86\0\0\0\0\0\0\0"
                                "\3\0ids\0\5\1"
                                "\2\0\0\0\0\0\0\0"
                                "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                "\1\0\0\0\xfe\xff\xff\xff"
                                "\2\0\xc3\xa9\0\2\2"
                                "\1\0\0\0\0\0\0\0"
                                "\3\0\0\0\0\0\0\0"
                                "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                "\x80\x3f\0\x40\x40\x40";

enum {
    GOLDEN_BYTES = sizeof GOLDEN - 1,
    COUNT_AT = 8,
    SIZE_AT = 16,
    NAME_LENGTH_AT = 24,
    TYPE_AT = 30,
    SHAPE_AT = 32,
};

/* A block of exactly that size, so that a sanitizer sees any read beyond it. */
static uint8_t *golden_bytes(size_t size) {
    return memcpy(host_alloc(size, 1), GOLDEN, size);
}

static void expect_refused(const uint8_t *bytes, size_t size, const char *cause) {
    ts_kdtr file;
    ts_kdtr_array array;
    const char *reason = ts_kdtr_open(bytes, size, &file);
    EXPECT(reason && strstr(reason, cause), "the reason is \"%s\", not \"%s\"", reason ? reason : "", cause);
    EXPECT_TRUE(!ts_kdtr_next(&file, &array) && !ts_kdtr_find(&file, "ids", &array));
}

static void the_golden_file_reads_in_place(void **state) {
    (void)state;
    const uint8_t *bytes = golden_bytes(GOLDEN_BYTES);
    ts_kdtr file;
    ts_kdtr_array array;
    EXPECT_TRUE(ts_kdtr_open(bytes, GOLDEN_BYTES, &file) == NULL);
    EXPECT_TRUE(ts_kdtr_next(&file, &array) && strcmp(array.name, "ids") == 0);
    EXPECT_TRUE(ts_kdtr_next(&file, &array) && strcmp(array.name, "é") == 0);
    EXPECT_TRUE(array.dtype == TS_KDTR_BF16 && array.rank == 2 && array.shape[0] == 1 && array.shape[1] == 3);
    EXPECT_TRUE(array.count == 3 && array.bytes == 6 && array.data == bytes + 128);
    EXPECT_TRUE(!ts_kdtr_next(&file, &array) && !ts_kdtr_find(&file, "id", &array));
    EXPECT_TRUE(ts_kdtr_find(&file, "ids", &array) && array.dtype == TS_KDTR_I32 && array.count == 2);
    EXPECT_EQUAL(((const int32_t *)array.data)[1], -2);
}

static void a_file_cut_at_any_length_is_refused(void **state) {
    (void)state;
    for (size_t size = 0; size < GOLDEN_BYTES; size++) {
        name_case("%zu bytes", size);
        uint8_t *bytes = golden_bytes(size);
        expect_refused(bytes, size, "cut short");
        if (size > SIZE_AT) {
            bytes[SIZE_AT] = (uint8_t)size; /* now only the arrays' own lengths tell */
            expect_refused(bytes, size, "cut short");
        }
    }
}

static void each_damaged_field_is_named(void **state) {
    (void)state;
    static const struct {
        int offset;
        uint8_t value;
        const char *cause;
    } damages[] = {
        {0, 'k', "not a KDTR file"},
        {4, 2, "version"},
        {7, 1, "version"},
        {COUNT_AT, 1, "bytes after"},
        {COUNT_AT + 7, 0xff, "cut short"},
        {SIZE_AT, GOLDEN_BYTES - 1, "bytes after"},
        {SIZE_AT + 7, 0xff, "cut short"},
        {NAME_LENGTH_AT, 0, "name"},
        {NAME_LENGTH_AT, 4, "name"},
        {NAME_LENGTH_AT + 1, 0xff, "cut short"},
        {TYPE_AT - 1, 'x', "name"},
        {TYPE_AT, 0, "type"},
        {TYPE_AT, 9, "type"},
        {TYPE_AT + 1, 9, "dimensions"},
        {SHAPE_AT + 4, 1, "cut short"},
        {SHAPE_AT + 7, 0x40, "overflows"}, /* its size in bytes would wrap around to the true one */
        {SHAPE_AT + 7, 0xff, "overflows"},
        {63, 1, "padding"},
    };
    for (int i = 0; i < COUNT_OF(damages); i++) {
        name_case("byte %d set to %d", damages[i].offset, damages[i].value);
        uint8_t *bytes = golden_bytes(GOLDEN_BYTES);
        bytes[damages[i].offset] = damages[i].value;
        expect_refused(bytes, GOLDEN_BYTES, damages[i].cause);
    }
}

static void no_changed_byte_leads_outside_the_file(void **state) {
    (void)state;
    uint8_t *bytes = golden_bytes(GOLDEN_BYTES);
    for (int change = 0; change < GOLDEN_BYTES * 256; change++) {
        memcpy(bytes, GOLDEN, GOLDEN_BYTES);
        bytes[change / 256] = (uint8_t)change;
        ts_kdtr file;
        bool opened = ts_kdtr_open(bytes, GOLDEN_BYTES, &file) == NULL;
        int arrays = 0;
        for (ts_kdtr_array array; ts_kdtr_next(&file, &array); arrays++) {
            size_t offset = (size_t)((const uint8_t *)array.data - bytes);
            EXPECT_TRUE(offset <= GOLDEN_BYTES && array.bytes <= GOLDEN_BYTES - offset && strlen(array.name) <= 3);
        }
        EXPECT_EQUAL(arrays, opened ? 2 : 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(the_golden_file_reads_in_place),
        HARNESS_TEST(a_file_cut_at_any_length_is_refused),
        HARNESS_TEST(each_damaged_field_is_named),
        HARNESS_TEST(no_changed_byte_leads_outside_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
