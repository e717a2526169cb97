/* A received message, and the memory of all that a codec reads from it. */
#ifndef TS_COMMON_RPC_PACKET_H
#define TS_COMMON_RPC_PACKET_H

#include <stddef.h>

/* It may pass to another thread. */
typedef struct ts_packet ts_packet;

void ts_packet_destroy(ts_packet *packet); /* NULL is allowed */

/* The size of the message, before a codec has read it. */
size_t ts_packet_bytes(const ts_packet *packet);

#endif
