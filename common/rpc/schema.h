/* The descriptors of the public protos, which the build embeds, found by file or by symbol. */
#ifndef TS_COMMON_RPC_SCHEMA_H
#define TS_COMMON_RPC_SCHEMA_H

#include <protobuf-c/protobuf-c.h>

enum {
    TS_MAX_SCHEMA_FILES = 16,
    TS_NO_FILE = -1,
};

typedef struct ts_schema ts_schema;

ts_schema *ts_schema_create(void);
void ts_schema_destroy(ts_schema *schema); /* NULL is allowed */

/* Both give a file's index, or TS_NO_FILE. A symbol is the full name of anything that a file declares. */
int ts_schema_find_file(const ts_schema *schema, ProtobufCBinaryData name);
int ts_schema_find_symbol(const ts_schema *schema, ProtobufCBinaryData symbol);

/* Gives the serialised descriptors of a file and then of all that it needs, and returns their count. */
size_t ts_schema_describe(const ts_schema *schema, int file, ProtobufCBinaryData out[TS_MAX_SCHEMA_FILES]);

#endif
