#include "common/hub/settings.h"

#include "common/base/options.h"
#include "common/formats/file.h"
#include "common/formats/saved_text.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    DEFAULT_SECONDS = 10,
    MAX_SECONDS = 86400,
};

/* An empty variable counts as unset. */
static const char *variable_or(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : fallback;
}

static bool is_on(const char *name) {
    const char *value = variable_or(name, "");
    return strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 || strcasecmp(value, "yes") == 0 ||
           strcasecmp(value, "true") == 0;
}

static long read_seconds(const char *name) {
    const char *value = variable_or(name, "");
    uint64_t seconds = 0;
    if (!ts_parse_decimal(value, strlen(value), UINT64_MAX, &seconds) || seconds == 0) {
        return DEFAULT_SECONDS;
    }
    return seconds < MAX_SECONDS ? (long)seconds : MAX_SECONDS;
}

/* A Dockerfile or a unit file leaves a tilde as it was typed. */
static ts_status expand_home(const char *path, char out[PATH_MAX]) {
    if (strncmp(path, "~/", 2) != 0) {
        return snprintf(out, PATH_MAX, "%s", path) < PATH_MAX
                   ? TS_OK
                   : TS_FAIL(TS_INVALID, "%.400s...: the path is too long", path);
    }
    const char *home = variable_or("HOME", NULL);
    const struct passwd *user = home == NULL ? getpwuid(getuid()) : NULL;
    if (home == NULL && user == NULL) {
        return TS_FAIL(TS_INVALID, "this user has no home folder for the Hugging Face cache; set HF_HOME");
    }
    return ts_path_join(home != NULL ? home : user->pw_dir, path + 2, out);
}

/* `chosen` if it is not NULL, and otherwise `entry` in Hugging Face's home. */
static ts_status locate(const char *chosen, const char *entry, char out[PATH_MAX]) {
    char home[PATH_MAX];
    char path[PATH_MAX];
    TS_TRY(ts_path_join(variable_or("XDG_CACHE_HOME", "~/.cache"), "huggingface", home));
    TS_TRY(ts_path_join(variable_or("HF_HOME", home), entry, path));
    return expand_home(chosen != NULL ? chosen : path, out);
}

static ts_status take_token(const char *text, size_t bytes, const char *origin, ts_hub_settings *out) {
    ts_saved_text_trim(&text, &bytes);
    bool is_sound = bytes < sizeof out->token;
    for (size_t i = 0; i < bytes; i++) {
        is_sound = is_sound && isgraph((unsigned char)text[i]);
    }
    if (!is_sound) {
        return TS_FAIL(TS_INVALID, "%s: does not hold a Hugging Face token, which is one word in ASCII", origin);
    }
    snprintf(out->token, sizeof out->token, "%.*s", (int)bytes, text);
    return TS_OK;
}

static ts_status read_token(ts_hub_settings *out) {
    const char *name = variable_or("HF_TOKEN", NULL) != NULL ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *given = variable_or(name, NULL);
    if (given != NULL) {
        return take_token(given, strlen(given), name, out);
    }
    /* A shared home may hold another user's token, and public models need none. */
    char path[PATH_MAX];
    if (locate(variable_or("HF_TOKEN_PATH", NULL), "token", path) != TS_OK || access(path, R_OK) != 0) {
        return TS_OK;
    }
    ts_buffer text = {0};
    TS_TRY(ts_saved_text_read(path, SIZE_MAX, &text));
    ts_status status = take_token(text.data, text.bytes, path, out);
    ts_buffer_free(&text);
    return status;
}

static ts_status read_endpoint(ts_hub_settings *out) {
    const char *endpoint = variable_or("HF_ENDPOINT", "https://huggingface.co");
    size_t bytes = strlen(endpoint);
    if ((strncmp(endpoint, "https://", 8) != 0 && strncmp(endpoint, "http://", 7) != 0) ||
        bytes >= sizeof out->endpoint) {
        return TS_FAIL(TS_INVALID, "HF_ENDPOINT must be an address that starts with https:// or http://");
    }
    while (endpoint[bytes - 1] == '/') {
        bytes--;
    }
    memcpy(out->endpoint, endpoint, bytes);
    return TS_OK;
}

ts_status ts_hub_settings_read(ts_hub_settings *out) {
    const char *offline = variable_or("HF_HUB_OFFLINE", NULL) != NULL ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    *out = (ts_hub_settings){
        .ca_file = variable_or("REQUESTS_CA_BUNDLE", variable_or("CURL_CA_BUNDLE", variable_or("SSL_CERT_FILE", NULL))),
        .ca_folder = variable_or("SSL_CERT_DIR", NULL),
        .offline = is_on(offline) ? offline : NULL,
        .answer_seconds = read_seconds("HF_HUB_ETAG_TIMEOUT"),
        .stall_seconds = read_seconds("HF_HUB_DOWNLOAD_TIMEOUT")};
    TS_TRY(locate(variable_or("HF_HUB_CACHE", variable_or("HUGGINGFACE_HUB_CACHE", NULL)), "hub", out->cache));
    if (out->offline != NULL) {
        return TS_OK;
    }
    TS_TRY(read_endpoint(out));
    return is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? TS_OK : read_token(out);
}

const char *ts_hub_host(const ts_hub_settings *settings) {
    const char *user_end = strrchr(settings->endpoint, '@');
    return user_end != NULL ? user_end + 1 : settings->endpoint;
}
