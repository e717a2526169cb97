/* A received message, and the memory of all that a codec reads from it. */
#ifndef TS_COMMON_RPC_PACKET_H
#define TS_COMMON_RPC_PACKET_H

typedef struct ts_packet ts_packet;

void ts_packet_destroy(ts_packet *packet); /* NULL is allowed */

#endif
