/* A background polling thread for keepalive. gRPC reads its sockets only while some thread polls, but its keepalive
 * timers always run. So while a loop's thread is in a long step, this thread polls in its place: pings are answered and
 * their answers read, and neither end takes the other for dead. It handles no event of the loop's. */
#ifndef TS_COMMON_RPC_STAND_IN_H
#define TS_COMMON_RPC_STAND_IN_H

typedef struct ts_stand_in ts_stand_in;

/* Both while gRPC is initialised. */
ts_stand_in *ts_stand_in_create(void);
void ts_stand_in_destroy(ts_stand_in *stand_in);

/* For the loop's thread, each time that it polls. The stand-in starts within a second of the last such call. */
void ts_stand_in_dismiss(ts_stand_in *stand_in);

#endif
