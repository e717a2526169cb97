#include "tests/unit/fixtures.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void check_failure(ts_status status, ts_status expected, const char *const *parts) {
    if (status != expected) {
        fail_msg("status %d instead of %d, with the message: %s", status, expected, ts_error_message());
    }
    for (; *parts != NULL; parts++) {
        if (strstr(ts_error_message(), *parts) == NULL) {
            fail_msg("'%s' is not in the message: %s", *parts, ts_error_message());
        }
    }
}

void check_success(ts_status status, const char *call) {
    if (status != TS_OK) {
        fail_msg("%s: %s", call, ts_error_message());
    }
}

int enter_scratch_folder(void **state) {
    const char *parent = getenv("TMPDIR");
    char *folder = NULL;
    if (asprintf(&folder, "%s/treespec-test-XXXXXX", parent != NULL ? parent : "/tmp") < 0) {
        return -1;
    }
    *state = folder;
    return mkdtemp(folder) != NULL ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about;
    (void)kind;
    (void)walk;
    return remove(path);
}

int leave_scratch_folder(void **state) {
    int result = chdir("/") == 0 ? nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS) : -1;
    free(*state);
    return result;
}

void write_bytes(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

static void print_base64(FILE *file, const char *text, size_t bytes) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < bytes; at += 3) {
        unsigned group = 0;
        for (size_t i = 0; i < 3; i++) {
            group = group << 8 | (at + i < bytes ? (unsigned char)text[at + i] : 0);
        }
        for (size_t i = 0; i < 4; i++) {
            fputc(at + i <= bytes ? digits[group >> (18 - 6 * i) & 63] : '=', file);
        }
    }
}

void write_ranks(const char *const *merged, size_t count, const char *line_end) {
    FILE *file = fopen("tiktoken.model", "wb");
    assert_non_null(file);
    for (size_t id = 0; id < 256 + count; id++) {
        char byte = (char)id;
        print_base64(file, id < 256 ? &byte : merged[id - 256], id < 256 ? 1 : strlen(merged[id - 256]));
        fprintf(file, " %zu%s", id, line_end);
    }
    assert_int_equal(fclose(file), 0);
}
