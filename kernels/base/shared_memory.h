/* Memory that the processes of one host share by name, in /dev/shm. */
#ifndef TS_KERNELS_BASE_SHARED_MEMORY_H
#define TS_KERNELS_BASE_SHARED_MEMORY_H

#include "kernels/base/status.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes up a name that nobody can guess. It takes under 32 bytes. */
ts_status ts_shared_memory_name(char *out, size_t room);

/* Whichever process comes first makes the memory, as zeros. munmap frees it. A name of any other origin is refused. */
ts_status ts_shared_memory_map(const char *name, size_t bytes, void **out);

/* For when every process has mapped it, or never will. */
void ts_shared_memory_unlink(const char *name);

#ifdef __cplusplus
}
#endif
#endif
