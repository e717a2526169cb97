#include "common/formats/folder_hints.h"

#include "common/formats/file.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct hint {
    const char *pattern; /* of a file's name, as the shell's; NULL ends a list */
    const char *advice;  /* follows that name */
} hint;

#define CONVERT "which must be converted to safetensors, as transformers' save_pretrained does"
#define UNFINISHED "which is an unfinished download"

/* The first that matches is given. */
static const hint OTHER_WEIGHTS[] = {
    {"adapter_model.*", "which is an adapter: merge it into its base model first"},
    {"pytorch_model*.bin", CONVERT},
    {"consolidated*.pth", "which is in Meta's own format: use the model's Hugging Face release"},
    {"*.gguf", "which is in llama.cpp's format: use the model's safetensors release"},
    {"*.onnx", "which is in ONNX's format: use the model's safetensors release"},
    {"*.pt", CONVERT},
    {"*.pth", CONVERT},
    {"*.ckpt", CONVERT},
    {"tf_model*.h5", CONVERT},
    {"flax_model*.msgpack", CONVERT},
    {NULL, NULL},
};

static const hint MISNAMED_WEIGHTS[] = {
    {"model*-of-*.safetensors", "which is a shard: fetch the index too"},
    {"consolidated*.safetensors", "which is in Mistral's own format: use the model's Hugging Face files"},
    {"model*.safetensors", "which is read only under the name model.safetensors"},
    {"model*.safetensors.part", UNFINISHED},
    {"model*.safetensors.crdownload", UNFINISHED},
    {"model*.safetensors.incomplete", UNFINISHED},
    {NULL, NULL},
};

static const hint OTHER_FOLDERS[] = {
    {"models--*", "so this is a Hugging Face cache: give that folder, or the model's name"},
    {"*.kdtr", "which is a bundle: give its own path"},
    {NULL, NULL},
};

static const hint *find_hint(const hint *hints, const char *name) {
    while (hints->pattern != NULL && fnmatch(hints->pattern, name, 0) != 0) {
        hints++;
    }
    return hints->pattern != NULL ? hints : NULL;
}

static bool add_hint(const char *folder, const hint *hints) {
    DIR *listing = opendir(folder);
    if (listing == NULL) {
        return false;
    }
    const hint *best = NULL;
    char name[NAME_MAX + 1] = "";
    for (const struct dirent *entry = readdir(listing); entry != NULL; entry = readdir(listing)) {
        const hint *found = find_hint(hints, entry->d_name);
        if (found != NULL && (best == NULL || found < best || (found == best && strcmp(entry->d_name, name) < 0))) {
            best = found;
            snprintf(name, sizeof name, "%s", entry->d_name);
        }
    }
    closedir(listing);
    if (best != NULL) {
        ts_error_set("%s; %s is there, %s", ts_error_message(), name, best->advice);
    }
    return best != NULL;
}

static bool holds_config(const char *folder, const char *inner) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s/config.json", folder, inner) < PATH_MAX && ts_path_is_present(path);
}

/* As an archive or a training run leaves it. */
static bool add_inner_model(const char *folder) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    bool found = false;
    while (count-- > 0) {
        const char *name = entries[count]->d_name;
        if (!found && name[0] != '.' && holds_config(folder, name)) {
            ts_error_set("%s; the folder %s inside has one, so perhaps give that", ts_error_message(), name);
            found = true;
        }
        free(entries[count]);
    }
    free((void *)entries);
    return found;
}

ts_status ts_hint_at_config(const char *folder, ts_status failure) {
    if (!add_inner_model(folder) && !add_hint(folder, OTHER_FOLDERS) && !add_hint(folder, OTHER_WEIGHTS) &&
        holds_config(folder, "..")) {
        ts_error_set("%s; the folder above has one, so perhaps give that", ts_error_message());
    }
    return failure;
}

ts_status ts_hint_at_weights(const char *folder, ts_status failure) {
    if (!add_hint(folder, MISNAMED_WEIGHTS)) {
        add_hint(folder, OTHER_WEIGHTS);
    }
    return failure;
}

ts_status ts_hint_at_file(const char *path, ts_status failure) {
    const char *slash = strrchr(path, '/');
    const char *name = slash != NULL ? slash + 1 : path;
    const hint *found = find_hint(OTHER_WEIGHTS, name);
    if (found != NULL) {
        ts_error_set("%s, not %s, %s", ts_error_message(), name, found->advice);
    } else if (fnmatch("*.safetensors", name, 0) == 0 || fnmatch("*.json", name, 0) == 0) {
        ts_error_set("%s, so give the folder that holds this file", ts_error_message());
    }
    return failure;
}
