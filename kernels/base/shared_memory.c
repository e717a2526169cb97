#include "kernels/base/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

static const char PREFIX[] = "/treespec-";

static bool is_ours(const char *name) {
    return strncmp(name, PREFIX, strlen(PREFIX)) == 0;
}

ts_status ts_shared_memory_name(char *out, size_t room) {
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number) {
        return TS_FAIL(TS_INTERNAL, "cannot name the ranks' shared memory: %s", strerror(errno));
    }
    snprintf(out, room, "%s%016" PRIx64, PREFIX, number);
    return TS_OK;
}

/* Reserving the pages now turns a full /dev/shm into an error, where touching them later would be a SIGBUS. */
ts_status ts_shared_memory_map(const char *name, size_t bytes, void **out) {
    if (!is_ours(name)) {
        return TS_FAIL(TS_INVALID, "rank 0 did not name any shared memory");
    }
    int file = shm_open(name, O_RDWR | O_CREAT, 0600);
    int error = file >= 0 ? posix_fallocate(file, 0, (off_t)bytes) : errno;
    void *mapped = error == 0 ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : NULL;
    error = mapped == MAP_FAILED ? errno : error;
    if (file >= 0) {
        close(file);
    }
    if (error != 0) {
        return TS_FAIL(TS_EXHAUSTED, "cannot share %.1f MB among the ranks: %s", (double)bytes / 1e6, strerror(error));
    }
    *out = mapped;
    return TS_OK;
}

void ts_shared_memory_unlink(const char *name) {
    if (is_ours(name)) {
        shm_unlink(name);
    }
}
