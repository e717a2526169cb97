/* The stream sockets between ranks: making them, and moving whole messages with a bound on every wait. Those
 * between hosts may be encrypted, as in cipher.h. */
#ifndef TS_VERIFIER_SVC_RANKS_SOCKETS_H
#define TS_VERIFIER_SVC_RANKS_SOCKETS_H

#include "kernels/base/status.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    TS_NO_SOCKET = -1
};

/* What ends a wait. */
typedef struct ts_patience {
    int alarm;           /* a descriptor that becomes readable, or TS_NO_SOCKET */
    double deadline;     /* by ts_clock_seconds; may be INFINITY */
    double spin_seconds; /* how long a receiver polls before it sleeps */
} ts_patience;

ts_patience ts_patience_for(double seconds);

/* `address` has passed ts_address_check. All three give TCP sockets that send without delay. */
ts_status ts_socket_listen(const char *address, int *out);
ts_status ts_socket_connect(const char *address, ts_patience patience, int *out);
int ts_socket_accept(int listener); /* TS_NO_SOCKET if no one is waiting */

/* Closes *socket unless it is TS_NO_SOCKET, and makes it that. */
void ts_socket_close(int *socket);

/* Waits for poll's `events`, or for the connection to close. This and the next two fail with TS_UNAVAILABLE. */
ts_status ts_socket_wait(int socket, short events, ts_patience patience);
ts_status ts_socket_send(int socket, const void *data, size_t bytes, ts_patience patience);
ts_status ts_socket_receive(int socket, void *data, size_t bytes, ts_patience patience);

/* Adds what has arrived to a message of which *filled bytes, fewer than all, are there. It never waits. Returns whether
 * the connection is still open. */
bool ts_socket_fill(int socket, void *data, size_t bytes, size_t *filled);

#endif
