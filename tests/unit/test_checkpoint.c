/* Safetensors bytes, and checkpoints in each layout, whole and broken. */
#include "common/base/buffer.h"
#include "common/formats/kdtr.h"
#include "common/formats/safetensors.h"
#include "tests/unit/fixtures.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENTRY(name, dtype, shape, offsets)                                                                             \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static const char DATA[] = "0123456789abcdef";
static const char HEADER[] = "{\"__metadata__\":{\"format\":\"pt\"}," ENTRY("a", "BF16", "[2,3]", "[0,12]") //
    "," ENTRY("b", "F32", "[]", "[12,16]") "," ENTRY("empty", "I64", "[0,5]", "[16,16]") "}  ";
static const char INDEX[] = "model.safetensors.index.json";

static ts_buffer safetensors(const char *header) {
    ts_buffer file = {0};
    assert_ok(ts_buffer_append(&file, &(uint64_t){strlen(header)}, sizeof(uint64_t)));
    assert_ok(ts_buffer_append(&file, header, strlen(header)));
    assert_ok(ts_buffer_append(&file, DATA, strlen(DATA)));
    return file;
}

static void write_and_free(const char *path, ts_buffer file) {
    write_bytes(path, file.data, file.bytes);
    ts_buffer_free(&file);
}

/* Reads from a copy of exactly `size` bytes, so that a sanitizer sees any overrun. Whatever loads must lie within it.
 */
static ts_status read_tensor(const void *bytes, size_t size, const char *name) {
    char *copy = malloc(size > 0 ? size : 1);
    memcpy(copy, bytes, size);
    ts_safetensors file;
    ts_tensor tensor;
    ts_status status = ts_safetensors_open(copy, size, "x.safetensors", &file);
    if (status == TS_OK) {
        status = ts_safetensors_tensor(&file, name, &tensor);
    }
    if (status == TS_OK) {
        size_t extent = ts_dtype_size(tensor.dtype);
        for (int i = 0; i < tensor.rank; i++) {
            extent *= (size_t)tensor.shape[i];
        }
        assert_in_range((const char *)tensor.data - copy, 0, size - extent);
    }
    ts_safetensors_close(&file);
    free(copy);
    return status;
}

static void every_truncation_is_found(void **state) {
    (void)state;
    ts_buffer file = safetensors(HEADER);
    for (size_t size = 0; size < file.bytes; size++) {
        assert_fails(read_tensor(file.data, size, "a"), TS_INVALID, "x.safetensors: is truncated");
    }
    assert_ok(read_tensor(file.data, file.bytes, "empty"));
    assert_fails(read_tensor(file.data, file.bytes, "__metadata__"), TS_NOT_FOUND, "has no tensor");
    ts_buffer_free(&file);
}

static void no_changed_byte_leads_outside_the_file(void **state) {
    (void)state;
    ts_buffer file = safetensors(HEADER);
    static const char changes[] = "\0\xff-09e.\"[],";
    for (char *at = file.data; at < (char *)file.data + file.bytes; at++) {
        char original = *at;
        for (size_t i = 0; i < sizeof changes - 1; i++) {
            *at = changes[i];
            if (read_tensor(file.data, file.bytes, "a") != TS_OK) {
                assert_non_null(strstr(ts_error_message(), "x.safetensors: "));
            }
        }
        *at = original;
    }
    ts_buffer_free(&file);
}

/* A leading space sends a header to Jansson, whatever the rest of it is. */
static void assert_spelling_does_not_matter(const char *spaced_header) {
    ts_buffer spaced = safetensors(spaced_header);
    ts_buffer usual = safetensors(spaced_header + 1);
    assert_int_equal(read_tensor(usual.data, usual.bytes, "a"), read_tensor(spaced.data, spaced.bytes, "a"));
    ts_buffer_free(&spaced);
    ts_buffer_free(&usual);
}

static void the_usual_spelling_reads_as_any_other_json(void **state) {
    (void)state;
    ts_safetensors_header direct;
    assert_ok(ts_safetensors_header_read(HEADER, strlen(HEADER), "x", &direct));
    assert_null(direct.parsed);
    ts_safetensors_header_free(&direct);

    char header[sizeof HEADER + 1];
    for (size_t at = 1; at < sizeof HEADER; at++) {
        for (const char *change = "\xff\n\\ -019ab.\"[]{},:"; *change != '\0'; change++) {
            snprintf(header, sizeof header, " %s", HEADER);
            header[at] = *change;
            assert_spelling_does_not_matter(header);
        }
    }
    ts_buffer file = safetensors("{\"\\u0061\": {\"data_offsets\": [0, 16], \"shape\": [4.0], \"dtype\": \"F32\"}}");
    assert_ok(read_tensor(file.data, file.bytes, "a"));
    ts_buffer_free(&file);
}

static void lying_headers_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "not a JSON object"},
        {"{\"a\":1}", "data_offsets"},
        {"{" ENTRY("a", "U8", "[16]", "[16,0]") "}", "data_offsets"},
        {"{" ENTRY("a", "U8", "[16]", "[-1,15]") "}", "data_offsets"},
        {"{" ENTRY("a", "U8", "[16]", "[0,16,16]") "}", "data_offsets"},
        {"{" ENTRY("a", "U8", "[16]", "[0,18446744073709551632]") "}", "data_offsets"},
        {"{" ENTRY("a", "U8", "[8]", "[0,8]") "}", "8 bytes that belong to no tensor"},
        {"{" ENTRY("a", "U8", "[16]", "[0,16]") "," ENTRY("b", "U8", "[1]", "[0,1]") "}", "overlap"},
        {"{" ENTRY("a", "F32", "[5]", "[0,16]") "}", "do not match"},
        {"{" ENTRY("a", "U8", "[16,274177,67280421310721]", "[0,16]") "}", "do not match"}, /* 16 * (2^64 + 1) */
        {"{" ENTRY("a", "U8", "[-4,-4]", "[0,16]") "}", "shape"},
        {"{" ENTRY("a", "U8", "[16.5]", "[0,16]") "}", "shape"},
        {"{" ENTRY("a", "U8", "[16,1,1,1,1,1,1,1,1]", "[0,16]") "}", "shape"},
        {"{\"a\":{\"shape\":[16],\"data_offsets\":[0,16]}}", "no dtype"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        ts_buffer file = safetensors(cases[i][0]);
        assert_fails(read_tensor(file.data, file.bytes, "a"), TS_INVALID, "x.safetensors: ", cases[i][1]);
        ts_buffer_free(&file);
    }
    assert_fails(read_tensor("<!DOCTYPE html>", 15, "a"), TS_INVALID, "not a safetensors file");
}

static void an_unknown_dtype_fails_only_when_asked_for(void **state) {
    (void)state;
    ts_buffer file = safetensors("{" ENTRY("a", "U8", "[8]", "[0,8]") "," ENTRY("b", "F8_E5M2", "[8]", "[8,16]") "}");
    assert_ok(read_tensor(file.data, file.bytes, "a"));
    assert_fails(read_tensor(file.data, file.bytes, "b"), TS_UNSUPPORTED, "x.safetensors", "tensor b", "F8_E5M2");
    ts_buffer_free(&file);
}

/* The checkpoint has "width": 7 in its config, and the tensor "a" of HEADER in `file`. */
static ts_checkpoint *open_sample(const char *path, const char *file) {
    ts_checkpoint *checkpoint;
    assert_ok(ts_checkpoint_open(path, &checkpoint));
    ts_status status = TS_OK;
    assert_int_equal(ts_json_int(ts_checkpoint_config(checkpoint, &status), "width", 0, 9), 7);
    ts_tensor tensor;
    assert_true(ts_checkpoint_has(checkpoint, "a"));
    assert_ok(ts_checkpoint_tensor(checkpoint, "a", &tensor));
    assert_true(tensor.dtype == TS_BF16 && tensor.rank == 2 && tensor.shape[0] == 2 && tensor.shape[1] == 3);
    assert_memory_equal(tensor.data, DATA, 12);
    assert_string_equal(tensor.file, file);
    assert_false(ts_checkpoint_has(checkpoint, "absent"));
    assert_fails(ts_checkpoint_tensor(checkpoint, "absent", &tensor), TS_NOT_FOUND, path, "has no tensor absent");
    return checkpoint;
}

static void a_single_file_loads_through_links(void **state) {
    (void)state;
    assert_int_equal(mkdir("snapshot", 0700), 0);
    write_text("snapshot/config.json", "{\"width\": 7}");
    write_and_free("blob", safetensors(HEADER));
    assert_int_equal(symlink("../blob", "snapshot/model.safetensors"), 0);
    assert_int_equal(symlink("snapshot", "model"), 0);
    ts_checkpoint *checkpoint = open_sample("model/", "model/model.safetensors");
    ts_status status = TS_OK;
    assert_null(ts_checkpoint_generation_config(checkpoint, &status).object);
    ts_checkpoint_close(checkpoint);
}

static void shards_open_only_when_needed(void **state) {
    (void)state;
    write_text("config.json", "{\"width\": 7}");
    write_text("generation_config.json", "{\"eos_token_id\": 5}");
    write_text(INDEX, "\xef\xbb\xbf{\"weight_map\": {\"a\": \"one\",\r\n\"c\": \"one\", \"b\": \"two\"}}");
    write_and_free("one", safetensors(HEADER));
    ts_checkpoint *checkpoint = open_sample(".", "./one");
    ts_status status = TS_OK;
    assert_int_equal(ts_json_int(ts_checkpoint_generation_config(checkpoint, &status), "eos_token_id", 0, 9), 5);
    ts_tensor tensor;
    assert_true(ts_checkpoint_has(checkpoint, "b"));
    assert_fails(ts_checkpoint_tensor(checkpoint, "b", &tensor), TS_NOT_FOUND, "./two: No such file");
    assert_fails(ts_checkpoint_tensor(checkpoint, "c", &tensor), TS_NOT_FOUND, "./one: has no tensor c");
    write_text("two", "");
    assert_fails(ts_checkpoint_tensor(checkpoint, "b", &tensor), TS_INVALID, "./two: is truncated");
    ts_checkpoint_close(checkpoint);
}

enum {
    KIMI_TENSORS = 208550,
    KIMI_SHARDS = 64,
    NAME_BYTES = 128,
};

static const char *kimi_name(int tensor, char name[NAME_BYTES]) {
    static const char *const modules[] = {"gate", "up", "down"};
    static const char *const parts[] = {"packed", "scale", "shape"};
    snprintf(name, NAME_BYTES, "language_model.model.layers.%d.mlp.experts.%d.%s_proj.weight_%s", tensor / 9 / 384,
             tensor / 9 % 384, modules[tensor / 3 % 3], parts[tensor % 3]);
    return name;
}

/* Each tensor holds its own number. */
static void write_numbered_shard(int shard, FILE *index) {
    char file_name[NAME_BYTES];
    snprintf(file_name, sizeof file_name, "model-%05d-of-000064.safetensors", shard + 1);
    FILE *file = fopen(file_name, "w");
    int first = shard * KIMI_TENSORS / KIMI_SHARDS;
    int end = (shard + 1) * KIMI_TENSORS / KIMI_SHARDS;
    uint64_t header_bytes = 0;
    fwrite(&header_bytes, sizeof header_bytes, 1, file);
    for (int i = first; i < end; i++) {
        char name[NAME_BYTES];
        fprintf(index, "%s\"%s\": \"%s\"", i > 0 ? ",\n" : "", kimi_name(i, name), file_name);
        header_bytes += fprintf(file, "%c" ENTRY("%s", "I32", "[1,1]", "[%d,%d]") "%s", i > first ? ',' : '{', name,
                                4 * (i - first), 4 * (i - first + 1), i + 1 == end ? "}" : "");
    }
    for (int32_t i = first; i < end; i++) {
        fwrite(&i, sizeof i, 1, file);
    }
    rewind(file);
    fwrite(&header_bytes, sizeof header_bytes, 1, file);
    fclose(file);
}

static void every_tensor_is_found_among_as_many_as_kimis(void **state) {
    (void)state;
    write_text("config.json", "{}");
    FILE *index = fopen(INDEX, "w");
    fputs("{\"weight_map\": {", index);
    for (int shard = 0; shard < KIMI_SHARDS; shard++) {
        write_numbered_shard(shard, index);
    }
    fputs("}}", index);
    fclose(index);
    ts_checkpoint *checkpoint;
    assert_ok(ts_checkpoint_open(".", &checkpoint));
    char name[NAME_BYTES];
    for (int32_t i = 0; i < KIMI_TENSORS; i++) {
        ts_tensor tensor;
        assert_ok(ts_checkpoint_tensor(checkpoint, kimi_name(i, name), &tensor));
        assert_memory_equal(tensor.data, &i, sizeof i);
    }
    assert_false(ts_checkpoint_has(checkpoint, kimi_name(KIMI_TENSORS, name)));
    ts_checkpoint_close(checkpoint);
}

static void broken_folders_name_the_file(void **state) {
    (void)state;
    ts_checkpoint *checkpoint;
    assert_fails(ts_checkpoint_open("absent", &checkpoint), TS_NOT_FOUND, "absent: No such file");
    assert_fails(ts_checkpoint_open(".", &checkpoint), TS_NOT_FOUND, "./config.json: No such file");
    write_text("config.json", "{}");
    assert_fails(ts_checkpoint_open(".", &checkpoint), TS_NOT_FOUND, "./model.safetensors: is missing", INDEX);
    write_text(INDEX, "{\"weight_map\": []}");
    assert_fails(ts_checkpoint_open(".", &checkpoint), TS_INVALID, INDEX, "weight_map");
    static const char *const names[] = {"\"../one\"", "\"/one\"", "\"sub/../../one\"", "\"sub//..\"", "\"\"", "3"};
    for (size_t i = 0; i < COUNT(names); i++) {
        char text[64];
        snprintf(text, sizeof text, "{\"weight_map\": {\"a\": %s}}", names[i]);
        write_text(INDEX, text);
        assert_fails(ts_checkpoint_open(".", &checkpoint), TS_INVALID, INDEX, "inside the folder");
    }
    assert_int_equal(symlink("nowhere", "model.safetensors"), 0);
    assert_fails(ts_checkpoint_open(".", &checkpoint), TS_NOT_FOUND, "./model.safetensors: No such file");
    write_text("generation_config.json", "{");
    assert_fails(ts_checkpoint_open(".", &checkpoint), TS_INVALID, "./generation_config.json");
    assert_null(checkpoint);
}

/* A KDTR file of two-dimensional arrays. */
static ts_buffer bundle(const ts_kdtr_array *arrays, uint64_t count) {
    ts_buffer file = {0};
    assert_ok(ts_buffer_append(&file, "KDTR\1\0\0\0", 8));
    assert_ok(ts_buffer_append(&file, (uint64_t[]){count, 0}, 16));
    for (const ts_kdtr_array *array = arrays; array < arrays + count; array++) {
        assert_ok(ts_buffer_append(&file, &(uint16_t){strlen(array->name)}, 2));
        assert_ok(ts_buffer_append(&file, array->name, strlen(array->name) + 1));
        assert_ok(ts_buffer_append(&file, (uint8_t[]){array->dtype, 2}, 2));
        assert_ok(ts_buffer_append(&file, array->shape, 16));
        assert_ok(ts_buffer_append(&file, (char[TS_KDTR_ALIGNMENT]){0}, -file.bytes % TS_KDTR_ALIGNMENT));
        size_t bytes = array->shape[0] * array->shape[1] * ts_kdtr_dtype_size(array->dtype);
        assert_ok(ts_buffer_append(&file, array->data, bytes));
    }
    ((uint64_t *)file.data)[2] = file.bytes;
    return file;
}

static void a_bundle_is_a_checkpoint(void **state) {
    (void)state;
    const ts_kdtr_array arrays[] = {
        {"config.json", TS_KDTR_U8, .shape = {1, 12}, .data = "{\"width\": 7}"},
        {"wide", TS_KDTR_F64, .shape = {1, 2}, .data = DATA},
        {"a", TS_KDTR_BF16, .shape = {2, 3}, .data = DATA},
        {"a", TS_KDTR_U8, .shape = {1, 1}, .data = DATA},
    };
    write_and_free("m.kdtr", bundle(arrays, 3));
    ts_checkpoint *checkpoint = open_sample("m.kdtr", "m.kdtr");
    ts_tensor tensor;
    assert_fails(ts_checkpoint_tensor(checkpoint, "wide", &tensor), TS_UNSUPPORTED, "m.kdtr", "wide");
    ts_checkpoint_close(checkpoint);

    assert_int_equal(truncate("m.kdtr", 100), 0);
    assert_fails(ts_checkpoint_open("m.kdtr", &checkpoint), TS_INVALID, "m.kdtr: is cut short");
    write_and_free("m.kdtr", bundle(arrays, 4));
    assert_fails(ts_checkpoint_open("m.kdtr", &checkpoint), TS_INVALID, "m.kdtr: has two arrays named a");
    write_and_free("m.kdtr", bundle(arrays + 1, 2));
    assert_fails(ts_checkpoint_open("m.kdtr", &checkpoint), TS_INVALID, "m.kdtr", "config.json");
    write_and_free("m.kdtr", safetensors(HEADER));
    assert_fails(ts_checkpoint_open("m.kdtr", &checkpoint), TS_INVALID, "m.kdtr: is not a KDTR file");
}

static void a_config_opens_without_weights(void **state) {
    (void)state;
    ts_checkpoint *checkpoint;
    assert_fails(ts_checkpoint_open_config(".", &checkpoint), TS_NOT_FOUND, "./config.json: No such file");
    write_text("config.json", "{\"width\": 7}");
    const ts_kdtr_array arrays[] = {{"config.json", TS_KDTR_U8, .shape = {1, 12}, .data = "{\"width\": 7}"},
                                    {"a", TS_KDTR_BF16, .shape = {2, 3}, .data = DATA}};
    write_and_free("m.kdtr", bundle(arrays, 2));
    static const char *const paths[] = {".", "config.json", "m.kdtr"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        assert_ok(ts_checkpoint_open_config(paths[i], &checkpoint));
        ts_status status = TS_OK;
        assert_int_equal(ts_json_int(ts_checkpoint_config(checkpoint, &status), "width", 0, 9), 7);
        assert_true(ts_checkpoint_is_config_only(checkpoint));
        assert_false(ts_checkpoint_has(checkpoint, "a"));
        ts_tensor tensor;
        assert_fails(ts_checkpoint_tensor(checkpoint, "a", &tensor), TS_NOT_FOUND, "only its config");
        ts_checkpoint_close(checkpoint);
    }
    write_text("notes", "no config");
    assert_fails(ts_checkpoint_open_config("notes", &checkpoint), TS_INVALID, "notes: is not valid JSON");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_usual_spelling_reads_as_any_other_json),
        cmocka_unit_test(every_truncation_is_found),
        cmocka_unit_test(no_changed_byte_leads_outside_the_file),
        cmocka_unit_test(lying_headers_are_refused),
        cmocka_unit_test(an_unknown_dtype_fails_only_when_asked_for),
        scratch_test(a_single_file_loads_through_links),
        scratch_test(shards_open_only_when_needed),
        scratch_test(every_tensor_is_found_among_as_many_as_kimis),
        scratch_test(broken_folders_name_the_file),
        scratch_test(a_bundle_is_a_checkpoint),
        scratch_test(a_config_opens_without_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
