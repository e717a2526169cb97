#include "common/formats/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool starts_with(const char *text, size_t bytes, const char *prefix) {
    return bytes >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static ts_status map_descriptor(int descriptor, const char *path, ts_mapped_file *out) {
    struct stat about;
    if (fstat(descriptor, &about) != 0 || !S_ISREG(about.st_mode)) {
        return TS_FAIL(TS_INVALID, "%s: is not a regular file", path);
    }
    size_t bytes = (size_t)about.st_size;
    const void *data = bytes > 0 ? mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (data == MAP_FAILED) {
        return TS_FAIL(TS_EXHAUSTED, "%s: cannot be mapped: %s", path, strerror(errno));
    }
    *out = (ts_mapped_file){data, bytes};
    return TS_OK;
}

ts_status ts_file_map(const char *path, ts_mapped_file *out) {
    *out = (ts_mapped_file){0};
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        ts_status status = errno == ENOENT ? TS_NOT_FOUND : TS_INVALID;
        return TS_FAIL(status, "%s: %s", path, strerror(errno));
    }
    ts_status status = map_descriptor(descriptor, path, out);
    close(descriptor);
    if (status == TS_OK && starts_with(out->data, out->bytes, "version https://git-lfs")) {
        ts_file_unmap(out);
        return TS_FAIL(TS_INVALID, "%s: is a Git LFS pointer, not the file itself; run git lfs pull", path);
    }
    return status;
}

void ts_file_unmap(ts_mapped_file *file) {
    if (file->bytes > 0) {
        munmap((void *)file->data, file->bytes);
    }
    *file = (ts_mapped_file){0};
}

size_t ts_byte_order_mark_bytes(const char *text, size_t bytes) {
    static const char MARK[] = "\xef\xbb\xbf";
    return starts_with(text, bytes, MARK) ? strlen(MARK) : 0;
}

ts_status ts_path_join(const char *folder, const char *name, char out[PATH_MAX]) {
    size_t length = strlen(folder);
    const char *separator = length > 0 && folder[length - 1] == '/' ? "" : "/";
    if (snprintf(out, PATH_MAX, "%s%s%s", folder, separator, name) >= PATH_MAX) {
        return TS_FAIL(TS_INVALID, "%.400s: the path to %.400s is too long", folder, name);
    }
    return TS_OK;
}

bool ts_path_is_present(const char *path) {
    struct stat about;
    return lstat(path, &about) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

bool ts_path_is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}
