#include "common/chat/files.h"

#include "common/chat/edit.h"
#include "common/formats/file.h"
#include "common/formats/json.h"
#include "common/formats/saved_text.h"

typedef ts_status (*file_reader)(const char *path, json_t **out);

static ts_status read_if_present(const char *folder, const char *name, file_reader read, json_t **out) {
    char path[PATH_MAX];
    TS_TRY(ts_path_join(folder, name, path));
    ts_status status = ts_path_is_present(path) ? read(path, out) : TS_OK;
    return status == TS_NOT_FOUND ? TS_INVALID : status; /* a broken link */
}

static ts_status read_text(const char *path, json_t **out) {
    ts_buffer text = {0};
    TS_TRY(ts_saved_text_read(path, SIZE_MAX, &text));
    *out = json_stringn_nocheck(text.data, text.bytes); /* the parser checks it, and names the line */
    ts_buffer_free(&text);
    return ts_json_made(*out);
}

/* `entry` is a template, or a list of them with names. */
static ts_status take_templates(json_t *entry, const char *file, ts_chat_files *out) {
    if (out->source != NULL || entry == NULL || json_is_null(entry)) {
        return TS_OK;
    }
    json_t *plain = entry;
    for (size_t i = 0; i < json_array_size(entry); i++) {
        const json_t *named = json_array_get(entry, i);
        json_t *source = json_object_get(named, "template");
        if (ts_json_field_is(named, "name", "default")) {
            plain = source;
        } else if (ts_json_field_is(named, "name", "tool_use") && json_is_string(source) && out->tools_source == NULL) {
            out->tools_source = json_incref(source);
        }
    }
    if (!json_is_string(plain)) {
        return TS_FAIL(TS_INVALID, "%s: chat_template must be a string, or a list with one named \"default\"", file);
    }
    out->source = json_incref(plain);
    return TS_OK;
}

/* A token is its spelling, or an object with that as its content. */
static ts_status take_tokens(const json_t *config, json_t *tokens) {
    static const char *const NAMES[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
        json_t *token = json_object_get(config, NAMES[i]);
        token = json_is_object(token) ? json_object_get(token, "content") : token;
        if (json_is_string(token) && json_object_get(tokens, NAMES[i]) == NULL) {
            TS_TRY(ts_json_set(tokens, NAMES[i], json_incref(token)));
        }
    }
    return TS_OK;
}

static ts_status read_config(const char *folder, const char *name, ts_chat_files *out) {
    json_t *config = NULL;
    TS_TRY(read_if_present(folder, name, ts_json_load, &config));
    ts_status status = take_templates(json_object_get(config, "chat_template"), name, out);
    if (status == TS_OK) {
        status = take_tokens(config, out->tokens);
    }
    json_decref(config);
    return status;
}

ts_status ts_chat_files_read(const char *folder, ts_chat_files *out) {
    *out = (ts_chat_files){.tokens = json_object()};
    TS_TRY(ts_json_made(out->tokens));
    /* The first file to give something wins. */
    TS_TRY(read_if_present(folder, "chat_template.jinja", read_text, &out->source));
    TS_TRY(read_if_present(folder, "additional_chat_templates/tool_use.jinja", read_text, &out->tools_source));
    TS_TRY(read_config(folder, "chat_template.json", out));
    TS_TRY(read_config(folder, "tokenizer_config.json", out));
    TS_TRY(read_config(folder, "special_tokens_map.json", out));
    if (out->source == NULL) {
        return TS_FAIL(TS_NOT_FOUND, "%s: has no chat template, in chat_template.jinja or tokenizer_config.json",
                       folder);
    }
    return TS_OK;
}

void ts_chat_files_release(ts_chat_files *files) {
    json_decref(files->source);
    json_decref(files->tools_source);
    json_decref(files->tokens);
    *files = (ts_chat_files){0};
}
