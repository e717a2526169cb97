/* Network addresses as options give them. */
#ifndef TS_COMMON_RPC_ADDRESS_H
#define TS_COMMON_RPC_ADDRESS_H

#include "kernels/status.h"

#include <stddef.h>

/* Fails unless `address` is HOST:PORT, with an IPv6 host in brackets; gRPC would supply a port or wrap one round.
 * `host_bytes` may be NULL. */
ts_status ts_address_check(const char *address, size_t *host_bytes);

#endif
