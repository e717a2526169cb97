#include "kernels/base/host.h"

#include "kernels/base/arithmetic.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A container sees its own cgroup here. On a host this is the root, which has no limits. */
static const char OWN_CGROUP[] = "/sys/fs/cgroup";

/* Reads the two numbers that follow `label` on the first line that starts with it; a missing one is 0. Returns whether
 * there was a first, which there is not for "max". */
static bool read_numbers(const char *folder, const char *name, const char *label, size_t numbers[2]) {
    numbers[0] = numbers[1] = 0;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return false;
    }
    bool found = false;
    for (char line[128]; !found && fgets(line, sizeof line, file) != NULL;) {
        if (strncmp(line, label, strlen(label)) == 0) {
            char *start = line + strlen(label);
            char *end;
            numbers[0] = strtoull(start, &end, 10);
            numbers[1] = strtoull(end, NULL, 10);
            found = end != start;
        }
    }
    fclose(file);
    return found;
}

int ts_cgroup_processors(const char *folder) {
    size_t quota_and_period[2];
    if (!read_numbers(folder, "cpu.max", "", quota_and_period) || quota_and_period[1] == 0) {
        return INT_MAX;
    }
    /* Rounded down: a job's threads wait for each other, so throttling one stalls them all. */
    size_t whole = quota_and_period[0] / quota_and_period[1];
    return whole < INT_MAX ? ts_max(1, (int)whole) : INT_MAX;
}

size_t ts_cgroup_free_bytes(const char *folder) {
    size_t limit[2];
    if (!read_numbers(folder, "memory.max", "", limit)) {
        return SIZE_MAX;
    }
    size_t anonymous[2];
    size_t shared[2];
    read_numbers(folder, "memory.stat", "anon ", anonymous);
    read_numbers(folder, "memory.stat", "shmem ", shared);
    size_t held = anonymous[0] + shared[0];
    return limit[0] > held ? limit[0] - held : 0;
}

int ts_host_processors(void) {
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return ts_min(count, ts_cgroup_processors(OWN_CGROUP));
}

size_t ts_host_free_bytes(void) {
    size_t kibibytes[2];
    size_t available = read_numbers("/proc", "meminfo", "MemAvailable:", kibibytes)
                           ? kibibytes[0] * 1024
                           : (size_t)sysconf(_SC_AVPHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t allowed = ts_cgroup_free_bytes(OWN_CGROUP);
    return allowed < available ? allowed : available;
}
