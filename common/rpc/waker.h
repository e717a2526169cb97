/* Lets another thread wake the event loop, as a self-pipe would. It costs the loop nothing until it is rung. */
#ifndef TS_COMMON_RPC_WAKER_H
#define TS_COMMON_RPC_WAKER_H

#include "common/rpc/loop.h"

typedef struct ts_waker ts_waker;

/* After a ring the loop calls `woken`. Rings that come before that call begins share it. */
ts_waker *ts_waker_create(ts_loop *loop, void (*woken)(void *context), void *context);

/* For the loop's thread, once no other can ring. `woken` is not called again. NULL is allowed. */
void ts_waker_destroy(ts_waker *waker);

void ts_waker_ring(ts_waker *waker); /* from any thread */

#endif
