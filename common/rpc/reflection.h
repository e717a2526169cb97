/* Answers gRPC's server reflection for a server, from within the loop. Both of its versions are the same on the wire.
 */
#ifndef TS_COMMON_RPC_REFLECTION_H
#define TS_COMMON_RPC_REFLECTION_H

#include "common/rpc/own_calls.h"
#include "common/rpc/schema.h"

#define TS_REFLECTION_SERVICE "grpc.reflection.v1.ServerReflection"
#define TS_ALPHA_REFLECTION_SERVICE "grpc.reflection.v1alpha.ServerReflection"
#define TS_REFLECTION_METHOD "/" TS_REFLECTION_SERVICE "/ServerReflectionInfo"
#define TS_ALPHA_REFLECTION_METHOD "/" TS_ALPHA_REFLECTION_SERVICE "/ServerReflectionInfo"

typedef struct ts_reflection {
    const char *service; /* the server's own */
    ts_schema *schema;
    ts_own_calls streams; /* the server adds to them */
} ts_reflection;

/* `service` is borrowed. */
void ts_reflection_init(ts_reflection *reflection, const char *service);

/* Ends all calls. A zeroed one is allowed. */
void ts_reflection_close(ts_reflection *reflection);

#endif
