#include "common/hub/client.h"

#include "common/base/log.h"
#include "common/base/options.h"
#include "common/hub/rate_limit.h"

#include <curl/curl.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_REDIRECTS = 10,
    RECEIVE_BYTES = 512 << 10,
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
    HTTP_FIRST_REDIRECT = 300,
    HTTP_FIRST_ERROR = 400,
    HTTP_UNAUTHORISED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_TIMEOUT = 408,
    HTTP_TOO_MANY = 429,
    HTTP_FIRST_SERVER_ERROR = 500,
};

static const double FIRST_PAUSE_SECONDS = 0.25;
static const double MOST_WAITED_SECONDS = 600; /* two of the hub's windows */

struct ts_hub_client {
    const ts_hub_settings *settings;
    const char *repository;
    CURL *curl;
    char error[CURL_ERROR_SIZE];
};

ts_status ts_hub_client_create(const ts_hub_settings *settings, const char *repository, ts_hub_client **out) {
    *out = NULL;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        return TS_FAIL(TS_INTERNAL, "libcurl cannot start");
    }
    CURL *curl = curl_easy_init();
    ts_hub_client *client = curl != NULL ? malloc(sizeof *client) : NULL;
    if (client == NULL) {
        curl_easy_cleanup(curl);
        curl_global_cleanup();
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *client = (ts_hub_client){.settings = settings, .repository = repository, .curl = curl};
    *out = client;
    return TS_OK;
}

ts_status ts_hub_client_clone(const ts_hub_client *client, ts_hub_client **out) {
    return ts_hub_client_create(client->settings, client->repository, out);
}

void ts_hub_client_destroy(ts_hub_client *client) {
    if (client != NULL) {
        curl_easy_cleanup(client->curl);
        curl_global_cleanup();
        free(client);
    }
}

static ts_status set_address(ts_hub_client *client, const char *revision, const char *file) {
    char *escaped_revision = curl_easy_escape(client->curl, revision, 0);
    char *escaped_file = curl_easy_escape(client->curl, file, 0);
    char *address = NULL;
    if (escaped_revision != NULL && escaped_file != NULL) {
        /* A file's slashes stay, unlike a revision's. */
        for (char *slash = strstr(escaped_file, "%2F"); slash != NULL; slash = strstr(slash, "%2F")) {
            *slash = '/';
            memmove(slash + 1, slash + 3, strlen(slash + 3) + 1);
        }
        if (asprintf(&address, "%s/%s/resolve/%s/%s", client->settings->endpoint, client->repository, escaped_revision,
                     escaped_file) < 0) {
            address = NULL;
        }
    }
    bool is_set = address != NULL && curl_easy_setopt(client->curl, CURLOPT_URL, address) == CURLE_OK;
    free(address);
    curl_free(escaped_file);
    curl_free(escaped_revision);
    return is_set ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of host memory");
}

/* Open connections outlast this. libcurl reads the proxy variables itself. */
static ts_status begin_request(ts_hub_client *client, const char *revision, const char *file) {
    const ts_hub_settings *settings = client->settings;
    CURL *curl = client->curl;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->error);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L); /* which libcurl needs of a program with threads */
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "treespec/" TS_VERSION);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                     strncmp(settings->endpoint, "https", 5) == 0 ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, settings->answer_seconds);
    if (settings->token[0] != '\0') {
        /* libcurl leaves it out once a redirect changes the host, the port or the scheme. */
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings->token);
    }
    if (settings->ca_file != NULL) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, settings->ca_file);
    }
    if (settings->ca_folder != NULL) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, settings->ca_folder);
    }
    return set_address(client, revision, file);
}

static long response_code(const ts_hub_client *client) {
    long code = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

/* From the first response that has it, among the request's redirects and its answer; "" if none does. The text is
 * valid until the next call. */
static const char *header(const ts_hub_client *client, const char *name) {
    for (int response = 0; response <= MAX_REDIRECTS; response++) {
        struct curl_header *found;
        if (curl_easy_header(client->curl, name, 0, CURLH_HEADER, response, &found) == CURLHE_OK) {
            return found->value;
        }
    }
    return "";
}

/* The same, from the answer alone. */
static const char *last_header(const ts_hub_client *client, const char *name) {
    struct curl_header *found;
    return curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

static bool has_error_code(const ts_hub_client *client, const char *code) {
    return strcmp(last_header(client, "X-Error-Code"), code) == 0;
}

bool ts_hub_is_gated(const ts_hub_client *client) {
    return client != NULL && has_error_code(client, "GatedRepo");
}

static ts_status explain_transfer(const ts_hub_client *client, CURLcode result) {
    const char *host = ts_hub_host(client->settings);
    const char *cause = client->error[0] != '\0' ? client->error : curl_easy_strerror(result);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
        return TS_FAIL(TS_MISMATCH, "%s is not trusted: %s; CURL_CA_BUNDLE names the certificates to trust", host,
                       cause);
    }
    bool is_lasting =
        result == CURLE_UNSUPPORTED_PROTOCOL || result == CURLE_URL_MALFORMAT || result == CURLE_TOO_MANY_REDIRECTS;
    return TS_FAIL(is_lasting ? TS_UNSUPPORTED : TS_UNAVAILABLE, "no answer from %s: %s", host, cause);
}

static ts_status explain_refusal(const ts_hub_client *client, const char *revision, const char *file) {
    const char *host = ts_hub_host(client->settings);
    const char *advice = client->settings->token[0] != '\0' ? "check that your token is valid and may read it"
                                                            : "set HF_TOKEN or run `hf auth login`";
    long code = response_code(client);
    if (ts_hub_is_gated(client)) {
        return TS_FAIL(TS_MISMATCH, "is gated: ask for access at %s/%s, and %s", host, client->repository, advice);
    }
    if (has_error_code(client, "RevisionNotFound")) {
        return TS_FAIL(TS_NOT_FOUND, "%s has no revision %s of it", host, revision);
    }
    /* The hub does not tell a stranger whether a model is private or missing. */
    if (code == HTTP_UNAUTHORISED || code == HTTP_FORBIDDEN || has_error_code(client, "RepoNotFound")) {
        return TS_FAIL(TS_NOT_FOUND,
                       "is not a path on disk, and %s has no such model or denies access (HTTP %ld); if it is "
                       "private, %s",
                       host, code, advice);
    }
    if (code == HTTP_TOO_MANY) {
        return TS_FAIL(TS_UNAVAILABLE, "%s limits the rate of requests (HTTP %ld for %s)%s", host, code, file,
                       client->settings->token[0] != '\0' ? "" : ", which HF_TOKEN would raise");
    }
    bool may_pass = code == HTTP_TIMEOUT || code >= HTTP_FIRST_SERVER_ERROR;
    return TS_FAIL(may_pass ? TS_UNAVAILABLE : TS_UNSUPPORTED, "%s answers HTTP %ld for %s", host, code, file);
}

static ts_status read_description(const ts_hub_client *client, ts_hub_file *file) {
    const char *etag = header(client, "X-Linked-Etag");
    etag = etag[0] != '\0' ? etag : last_header(client, "ETag");
    etag += strncmp(etag, "W/", 2) == 0 ? 2 : 0;
    etag += strspn(etag, "\"");
    int etag_bytes = snprintf(file->etag, sizeof file->etag, "%.*s", (int)strcspn(etag, "\""), etag);
    const char *size = header(client, "X-Linked-Size");
    size = size[0] != '\0' ? size : last_header(client, "Content-Length");
    uint64_t bytes = 0;
    bool has_size = ts_parse_decimal(size, strlen(size), UINT64_C(1) << 50, &bytes);
    if (!has_size || file->commit[0] == '\0' || etag_bytes >= (int)sizeof file->etag ||
        !ts_hub_is_plain_path(file->etag) || strchr(file->etag, '/') != NULL) {
        return TS_FAIL(TS_MISMATCH,
                       "%s does not answer as a Hugging Face hub: it gives %s no usable commit, ETag or size",
                       ts_hub_host(client->settings), file->name);
    }
    file->bytes = bytes;
    file->exists = true;
    return TS_OK;
}

ts_status ts_hub_describe(ts_hub_client *client, const char *revision, ts_hub_file *file) {
    *file = (ts_hub_file){.name = file->name};
    TS_TRY(begin_request(client, revision, file->name));
    curl_easy_setopt(client->curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(client->curl, CURLOPT_TIMEOUT, client->settings->answer_seconds);
    CURLcode result = curl_easy_perform(client->curl);
    long code = response_code(client);
    /* A redirect to a large file's store describes the file, and the store may answer only GET. */
    if (result == CURLE_OK && code >= HTTP_FIRST_REDIRECT && code < HTTP_FIRST_ERROR &&
        header(client, "X-Linked-Size")[0] == '\0') {
        curl_easy_setopt(client->curl, CURLOPT_FOLLOWLOCATION, 1L);
        result = curl_easy_perform(client->curl);
        code = response_code(client);
    }
    if (result != CURLE_OK) {
        return explain_transfer(client, result);
    }
    const char *commit = header(client, "X-Repo-Commit");
    if (ts_hub_is_commit(commit)) {
        memcpy(file->commit, commit, sizeof file->commit);
    }
    if (code == HTTP_NOT_FOUND && (has_error_code(client, "EntryNotFound") || has_error_code(client, ""))) {
        return TS_OK;
    }
    return code < HTTP_FIRST_ERROR ? read_description(client, file) : explain_refusal(client, revision, file->name);
}

typedef struct transfer {
    const ts_hub_client *client;
    size_t asked_offset, received;
    ts_hub_sink *sink;
    void *context;
    ts_status status;
} transfer;

static size_t receive(char *data, size_t size, size_t count, void *context) {
    transfer *self = context;
    long code = response_code(self->client);
    if (code == HTTP_OK || code == HTTP_PARTIAL) {
        size_t offset = (code == HTTP_PARTIAL ? self->asked_offset : 0) + self->received;
        self->status = self->sink(self->context, offset, data, size * count);
        self->received += size * count;
    }
    return self->status == TS_OK ? size * count : 0;
}

ts_status ts_hub_read(ts_hub_client *client, const ts_hub_file *file, size_t offset, ts_hub_sink *sink, void *context) {
    TS_TRY(begin_request(client, file->commit, file->name));
    CURL *curl = client->curl;
    transfer self = {.client = client, .asked_offset = offset, .sink = sink, .context = context};
    char range[32];
    snprintf(range, sizeof range, "%zu-", offset);
    curl_easy_setopt(curl, CURLOPT_RANGE, offset > 0 ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, client->settings->stall_seconds);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &self);
    CURLcode result = curl_easy_perform(curl);
    TS_TRY(self.status);
    if (result != CURLE_OK) {
        return explain_transfer(client, result);
    }
    long code = response_code(client);
    return code == HTTP_OK || code == HTTP_PARTIAL ? TS_OK : explain_refusal(client, file->commit, file->name);
}

/* 0 if the answer names no time. */
static double asked_seconds(const ts_hub_client *client) {
    long code = response_code(client);
    if (code < HTTP_FIRST_ERROR) {
        return 0;
    }
    /* A date is set against the server's own clock, since this machine's may be wrong. */
    time_t now = curl_getdate(last_header(client, "Date"), NULL);
    double seconds = ts_retry_after_seconds(last_header(client, "Retry-After"), now > 0 ? now : time(NULL));
    /* These come with every answer, so they explain only this one. */
    if (code == HTTP_TOO_MANY) {
        seconds = fmax(seconds, ts_rate_limit_reset_seconds(last_header(client, "RateLimit-Reset")));
        struct curl_header *line;
        for (size_t i = 0; curl_easy_header(client->curl, "RateLimit", i, CURLH_HEADER, -1, &line) == CURLHE_OK; i++) {
            seconds = fmax(seconds, ts_rate_limit_seconds(line->value));
        }
    }
    return seconds;
}

bool ts_hub_is_busy(const ts_hub_client *client) {
    return response_code(client) == HTTP_TOO_MANY || asked_seconds(client) > 0;
}

ts_status ts_hub_back_off(const ts_hub_client *client, ts_hub_retries *retries) {
    if (++retries->failures >= (ts_hub_is_busy(client) ? TS_HUB_ATTEMPTS : retries->attempts)) {
        return TS_UNAVAILABLE;
    }
    double seconds = fmax(ldexp(FIRST_PAUSE_SECONDS, retries->failures - 1), asked_seconds(client));
    retries->waited_seconds += seconds;
    if (retries->waited_seconds > MOST_WAITED_SECONDS) {
        return TS_FAIL(TS_UNAVAILABLE, "%s; try again in %.0f s, since treespec waits at most %.0f s in all",
                       ts_error_message(), seconds, MOST_WAITED_SECONDS);
    }
    ts_log_info("%s: %s; trying again in %g s", client->repository, ts_error_message(), seconds);
    poll(NULL, 0, (int)(seconds * 1e3));
    return TS_OK;
}
