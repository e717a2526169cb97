/* The event loop: one gRPC completion queue, polled by the thread that also runs the model. That thread alone may use
 * the loop and its servers and streams. Like gRPC itself, the RPC layer aborts if host memory runs out. */
#ifndef TS_COMMON_RPC_LOOP_H
#define TS_COMMON_RPC_LOOP_H

#include <stdbool.h>

typedef struct ts_loop ts_loop;

ts_loop *ts_loop_create(void);

/* Call once its streams are released and its servers destroyed. NULL is allowed. */
void ts_loop_destroy(ts_loop *loop);

/* Handles one event, or returns within 50 ms without one, so that the caller sees flags and deadlines. */
void ts_loop_wait(ts_loop *loop);

/* Waking a thread costs about as much as the rest of a round trip. A spinning loop polls, instead of sleeping, for the
 * first 20 ms of a wait that follows an event. That takes a core, so it is not for a model that runs on the CPU. */
void ts_loop_set_spinning(ts_loop *loop, bool spinning);

/* Handles the events that are ready, and never waits: for a caller that has other work. */
void ts_loop_poll(ts_loop *loop);

#endif
