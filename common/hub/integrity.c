#include "common/hub/integrity.h"

#include "common/base/affixes.h"
#include "common/formats/file.h"
#include "common/formats/safetensors.h"
#include "common/hub/name.h"

#include <ctype.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
    HASH_BLOCK_BYTES = 1 << 16,
};

bool ts_hub_etag_is_hash(const char *etag) {
    size_t digits = strspn(etag, "0123456789abcdef");
    return etag[digits] == '\0' && (digits == SHA1_DIGITS || digits == SHA256_DIGITS);
}

static bool hash_file(int descriptor, EVP_MD_CTX *hash, bool as_git, unsigned char digest[EVP_MAX_MD_SIZE]) {
    char block[HASH_BLOCK_BYTES];
    struct stat about;
    bool sound = fstat(descriptor, &about) == 0 && hash != NULL &&
                 EVP_DigestInit_ex(hash, as_git ? EVP_sha1() : EVP_sha256(), NULL) == 1;
    if (sound && as_git) {
        sound = EVP_DigestUpdate(hash, block, (size_t)sprintf(block, "blob %zu", (size_t)about.st_size) + 1) == 1;
    }
    for (off_t offset = 0; sound && offset < about.st_size;) {
        ssize_t bytes = pread(descriptor, block, sizeof block, offset);
        sound = bytes > 0 && EVP_DigestUpdate(hash, block, (size_t)bytes) == 1;
        offset += bytes;
    }
    return sound && EVP_DigestFinal_ex(hash, digest, NULL) == 1;
}

ts_status ts_hub_check_hash(const char *path, const char *etag) {
    size_t digits = strlen(etag);
    unsigned char digest[EVP_MAX_MD_SIZE];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool hashed = descriptor >= 0 && hash_file(descriptor, hash, digits == SHA1_DIGITS, digest);
    EVP_MD_CTX_free(hash);
    if (descriptor >= 0) {
        close(descriptor);
    }
    if (!hashed) {
        return TS_FAIL(TS_INTERNAL, "%s: cannot be read back and hashed", path);
    }
    char found[SHA256_DIGITS + 1];
    for (size_t i = 0; i < digits / 2; i++) {
        snprintf(found + 2 * i, 3, "%02x", digest[i]);
    }
    return strcmp(found, etag) == 0 ? TS_OK : TS_FAIL(TS_MISMATCH, "its hash is %s, not %s", found, etag);
}

/* Whether the text opens an object and closes it. A slip inside is an editor's, which the file's reader reports. */
static bool is_closed_object(const ts_mapped_file *file) {
    const char *end = file->data + file->bytes;
    const char *at = file->data + ts_byte_order_mark_bytes(file->data, file->bytes);
    while (at < end && isspace((unsigned char)*at)) {
        at++;
    }
    if (at == end || *at != '{') {
        return false;
    }
    bool in_string = false;
    for (size_t depth = 0; at < end; at++) {
        if (in_string && *at == '\\' && at + 1 < end) {
            at++;
        } else if (*at == '"') {
            in_string = !in_string;
        } else if (!in_string && *at == '{') {
            depth++;
        } else if (!in_string && *at == '}' && --depth == 0) {
            return true;
        }
    }
    return false;
}

static ts_hub_condition damaged(const char *path, const char *fault) {
    ts_error_set("%s: %s", path, fault);
    return TS_HUB_DAMAGED;
}

/* `etag` is NULL if the file's hash is not known. */
static ts_hub_condition inspect_weights(const char *path, const char *etag, const ts_mapped_file *file) {
    ts_safetensors tensors;
    ts_status status = ts_safetensors_open(file->data, file->bytes, path, &tensors);
    ts_safetensors_close(&tensors);
    if (status != TS_INVALID) {
        return TS_HUB_WHOLE;
    }
    char fault[PATH_MAX];
    snprintf(fault, sizeof fault, "%s", ts_error_message());
    /* A file that was published broken would be no better for another download. */
    if (etag != NULL && ts_hub_check_hash(path, etag) == TS_OK) {
        return TS_HUB_WHOLE;
    }
    ts_error_set("%s", fault);
    return TS_HUB_DAMAGED;
}

/* People edit configs and templates where they lie, so another hash alone is not damage to those. */
static ts_hub_condition inspect_text(const char *path, const char *name, const char *etag, const ts_mapped_file *file) {
    if (etag != NULL && ts_hub_check_hash(path, etag) == TS_OK) {
        return TS_HUB_WHOLE;
    }
    if (file->bytes == 0) {
        return damaged(path, "is empty");
    }
    bool is_utf16 =
        file->bytes >= 2 && (memcmp(file->data, "\xff\xfe", 2) == 0 || memcmp(file->data, "\xfe\xff", 2) == 0);
    if (is_utf16) {
        return TS_HUB_EDITED;
    }
    if (memchr(file->data, '\0', file->bytes) != NULL) {
        return damaged(path, "holds zero bytes in place of text");
    }
    bool is_json = ts_ends_with(name, ".json");
    if (is_json && !is_closed_object(file)) {
        return damaged(path, "is truncated, or is not JSON");
    }
    if (etag == NULL) {
        return TS_HUB_WHOLE;
    }
    if (is_json || ts_ends_with(name, ".jinja")) {
        return is_json ? TS_HUB_EDITED : TS_HUB_DOUBTFUL;
    }
    return damaged(path, "is truncated or changed: it does not have its published hash");
}

ts_hub_condition ts_hub_inspect(const char *path, const char *name) {
    if (!ts_path_is_present(path)) {
        return TS_HUB_MISSING;
    }
    ts_mapped_file file;
    ts_status status = ts_file_map(path, &file);
    if (status != TS_OK) {
        /* Any other cause, such as a permission, is for the file's reader to report. */
        return status == TS_NOT_FOUND ? damaged(path, "is a link to a blob that is gone") : TS_HUB_WHOLE;
    }
    char target[PATH_MAX] = "";
    bool is_link = readlink(path, target, sizeof target - 1) > 0;
    const char *blob = is_link ? target : path;
    const char *slash = strrchr(blob, '/');
    const char *etag = slash != NULL && ts_hub_etag_is_hash(slash + 1) ? slash + 1 : NULL;
    ts_hub_condition condition =
        ts_hub_is_weights_file(name) ? inspect_weights(path, etag, &file) : inspect_text(path, name, etag, &file);
    ts_file_unmap(&file);
    return condition;
}
