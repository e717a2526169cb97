#include "common/hub/name.h"

#include "common/base/affixes.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_PART_BYTES = 96
};

/* The length of the owner's or model's name that `text` starts with, or 0. */
static size_t part_bytes(const char *text) {
    size_t bytes = 0;
    while (isalnum((unsigned char)text[bytes]) || text[bytes] == '_' || (bytes > 0 && strspn(text + bytes, ".-") > 0)) {
        bytes++;
    }
    return bytes <= MAX_PART_BYTES ? bytes : 0;
}

bool ts_hub_name_parse(const char *text, ts_hub_name *out) {
    size_t owner = part_bytes(text);
    size_t model = owner > 0 && text[owner] == '/' ? part_bytes(text + owner + 1) : 0;
    if (model == 0) {
        return false;
    }
    const char *rest = text + owner + 1 + model;
    const char *revision = *rest == '@' ? rest + 1 : "main";
    if ((*rest != '@' && *rest != '\0') || !ts_hub_is_plain_path(revision)) {
        return false;
    }
    snprintf(out->repository, sizeof out->repository, "%.*s", (int)(rest - text), text);
    snprintf(out->revision, sizeof out->revision, "%s", revision);
    const char *name = out->repository;
    /* The cache spells the slash as two dashes. */
    return strstr(name, "--") == NULL && !ts_ends_with(name, ".json") && !ts_ends_with(name, ".kdtr") &&
           !ts_hub_is_weights_file(name);
}

bool ts_hub_is_commit(const char *text) {
    return strspn(text, "0123456789abcdef") == TS_HUB_COMMIT_BYTES - 1 && text[TS_HUB_COMMIT_BYTES - 1] == '\0';
}

bool ts_hub_is_plain_path(const char *text) {
    bool only_dots = true; /* in the part so far */
    for (const char *at = text; *at != '\0'; at++) {
        if (iscntrl((unsigned char)*at) || (*at == '/' && only_dots)) {
            return false;
        }
        only_dots = *at == '/' || (only_dots && *at == '.');
    }
    return !only_dots && strlen(text) < TS_HUB_NAME_BYTES;
}

bool ts_hub_is_weights_file(const char *text) {
    return ts_ends_with(text, ".safetensors");
}
