/* Edits configs, and writes them into temporary folders. */
#include "tests/model/configs.h"

#include "tests/model/runner.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void release_json(void *value) {
    json_decref(value);
}

static json_t *kept(json_t *value, const json_error_t *error) {
    EXPECT(value, "%s: %s", error->source, error->text);
    defer(release_json, value);
    return value;
}

json_t *load_json(const char *path) {
    json_error_t error;
    return kept(json_load_file(path, 0, &error), &error);
}

json_t *parse_json(const char *text) {
    char *quoted = format_text("%s", text);
    for (char *quote = strchr(quoted, '\''); quote; quote = strchr(quote, '\'')) {
        *quote = '"';
    }
    json_error_t error;
    return kept(json_loads(quoted, 0, &error), &error);
}

json_t *patched(json_t *config, const char *patch) {
    EXPECT_EQUAL(json_object_update_recursive(config, parse_json(patch)), 0);
    return config;
}

static void remove_path(void *path) {
    (void)remove(path);
}

static char *temporary_file(const char *folder, const char *name) {
    char *path = format_text("%s/%s", folder, name);
    defer(remove_path, path);
    return path;
}

const char *folder_with(const json_t *config) {
    char *folder = mkdtemp(format_text("%s/treespec-test-XXXXXX", P_tmpdir));
    EXPECT(folder, "no temporary folder: %m");
    defer(remove_path, folder);
    EXPECT_EQUAL(json_dump_file(config, temporary_file(folder, "config.json"), 0), 0);
    return folder;
}

ts_checkpoint *checkpoint_of(const json_t *config, const char *tensors_path) {
    const char *folder = folder_with(config);
    const char *tensors = temporary_file(folder, "model.safetensors");
    if (tensors_path) {
        char *absolute = realpath(tensors_path, NULL);
        defer(free, absolute);
        EXPECT(absolute && symlink(absolute, tensors) == 0, "%s: %m", tensors_path);
    } else {
        static const char empty[] = "\2\0\0\0\0\0\0\0{}";
        FILE *file = fopen(tensors, "wb");
        EXPECT(file, "%s: %m", tensors);
        size_t written = fwrite(empty, sizeof empty - 1, 1, file);
        EXPECT(fclose(file) == 0 && written == 1, "%s: %m", tensors);
    }
    return open_checkpoint(folder);
}

void expect_refusal(ts_status status, const char *words) {
    EXPECT(status != TS_OK, "it was not refused");
    const char *message = strstr(ts_error_message(), "config.json"); /* the folder's random name may hold anything */
    EXPECT(message && !strchr(message, '\n'), "not one line that names the file: %s", ts_error_message());
    char *rest = format_text("%s", words);
    while (rest) {
        const char *word = strsep(&rest, " ");
        EXPECT(strstr(message, word), "\"%s\" is not in: %s", word, message);
    }
}
