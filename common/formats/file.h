/* Paths, and files mapped into memory for reading. */
#ifndef TS_COMMON_FORMATS_FILE_H
#define TS_COMMON_FORMATS_FILE_H

#include "kernels/base/status.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct ts_mapped_file {
    const char *data; /* not NULL once mapped, even if the file is empty */
    size_t bytes;
} ts_mapped_file;

/* Maps a regular file, following symbolic links. Fails, naming the path, with TS_NOT_FOUND if it does not exist. */
ts_status ts_file_map(const char *path, ts_mapped_file *out);
void ts_file_unmap(ts_mapped_file *file); /* a zeroed one is allowed */

/* The length of the UTF-8 byte-order mark that opens a text, or 0. */
size_t ts_byte_order_mark_bytes(const char *text, size_t bytes);

ts_status ts_path_join(const char *folder, const char *name, char out[PATH_MAX]);

/* A broken symbolic link counts as present, so that reading it reports the fault instead of hiding it. */
bool ts_path_is_present(const char *path);
bool ts_path_is_folder(const char *path);

#endif
