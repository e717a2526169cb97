/* Bounds the connections of a listening port, and keeps it accepting whatever happens to the process's files. When the
 * port is full, a new connection takes the place of the one that is least in use, so idle ones keep nobody out.
 *
 * gRPC has no limit on connections and no hook for them, and stops listening for good after one failed accept. So this
 * module defines accept4 for the whole program, which libmicrohttpd then gets too. Any thread may call it. */
#ifndef TS_COMMON_NET_GATE_H
#define TS_COMMON_NET_GATE_H

#include "kernels/base/status.h"

#include <stdint.h>

typedef struct ts_gate ts_gate;

/* The limit that a port can afford: `wanted`, unless it would take more than `share` of the process's files. Raises the
 * limit on those as far as it may, and warns if that is not enough. A connection in use has `files_in_use` of them. */
int ts_gate_affordable(const char *name, int wanted, int files_in_use, double share);

/* The most sockets that a gate lets the port have, counting those that are about to close. */
int ts_gate_most_sockets(int limit);

/* At most `limit` of the port's connections can be in use. A few more may be open, for health checks. `name` is for the
 * log, and must outlive the gate. */
ts_status ts_gate_open(const char *name, int port, int limit, ts_gate **out);
void ts_gate_close(ts_gate *gate); /* NULL is allowed */

/* Marks a connection as in use until the hold is released, or fails with TS_EXHAUSTED if the limit is reached. It is
 * found by its socket, or by a text such as "ipv4:10.0.0.1:4711". One that has closed gives a hold of 0. */
ts_status ts_gate_hold_socket(ts_gate *gate, int socket, uint64_t *hold);
ts_status ts_gate_hold_peer(ts_gate *gate, const char *peer, uint64_t *hold);
void ts_gate_release(uint64_t hold); /* 0 is allowed, and so is one whose gate has closed */

#endif
