/* What this process may use of its host. In a container that is less than the host has. */
#ifndef TS_KERNELS_BASE_HOST_H
#define TS_KERNELS_BASE_HOST_H

#include <stddef.h>

/* The processors that it may run on, or as many as its container's quota keeps busy. At least 1. */
int ts_host_processors(void);

/* The memory that it can still take. Page cache counts as free, since a freshly read checkpoint fills it. */
size_t ts_host_free_bytes(void);

/* The same for the cgroup v2 in `folder` alone. They give INT_MAX and SIZE_MAX if it sets no limit. */
int ts_cgroup_processors(const char *folder);
size_t ts_cgroup_free_bytes(const char *folder);

#endif
