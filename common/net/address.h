/* HOST:PORT addresses as options give them: checking, resolving and listening. */
#ifndef TS_COMMON_NET_ADDRESS_H
#define TS_COMMON_NET_ADDRESS_H

#include "kernels/base/status.h"

#include <stdbool.h>
#include <stddef.h>

struct addrinfo;

/* Fails unless `address` is HOST:PORT, with an IPv6 host in brackets; gRPC would supply a port or wrap one round.
 * `host_bytes` may be NULL. */
ts_status ts_address_check(const char *address, size_t *host_bytes);

/* The places that an address stands for, which the caller gives to freeaddrinfo. It may wait for DNS. */
ts_status ts_address_resolve(const char *address, struct addrinfo **out);

/* Whether only this machine can reach it. It may wait for DNS. */
bool ts_address_is_loopback(const char *address);

/* Gives a listening TCP socket that never blocks. `port`, which may be NULL, gets the one that it is bound to. An error
 * message is only the cause. */
ts_status ts_address_listen(const char *address, int *out, int *port);

/* Checks the value of --`option`, which may be NULL, and names the option in a failure. */
ts_status ts_address_check_option(const char *option, const char *address);

#endif
