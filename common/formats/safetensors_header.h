/* Parses a safetensors header into a table of each tensor's type, shape and offsets. safetensors.c validates them. */
#ifndef TS_COMMON_FORMATS_SAFETENSORS_HEADER_H
#define TS_COMMON_FORMATS_SAFETENSORS_HEADER_H

#include "common/base/buffer.h"
#include "common/formats/checkpoint.h"

/* Not terminated. */
typedef struct ts_header_text {
    const char *data;
    int bytes;
} ts_header_text;

typedef struct ts_header_entry {
    ts_header_text name;
    ts_header_text dtype;  /* empty if it has none */
    int rank, range_count; /* the lengths of the two lists; -1 for one that is too long or is no list of sizes */
    int64_t shape[TS_MAX_TENSOR_RANK];
    int64_t range[2];
} ts_header_entry;

/* Points into the header's text. A zeroed one is empty. */
typedef struct ts_safetensors_header {
    ts_buffer entries; /* ts_header_entry, in order of name */
    json_t *parsed;    /* or NULL; holds the entries' strings if the text does not */
} ts_safetensors_header;

/* `bytes` is at most INT_MAX. Free the header whatever the outcome. */
ts_status ts_safetensors_header_read(const char *text, size_t bytes, const char *origin, ts_safetensors_header *out);
void ts_safetensors_header_free(ts_safetensors_header *header);

static inline size_t ts_safetensors_header_count(const ts_safetensors_header *header) {
    return header->entries.bytes / sizeof(ts_header_entry);
}

const ts_header_entry *ts_safetensors_header_find(const ts_safetensors_header *header, const char *name); /* or NULL */

#endif
