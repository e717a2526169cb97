/* A thread in every rank that keeps the deadlines. It exchanges heartbeats with the other ranks' watchdogs, and ends
 * the group when a rank dies, falls silent or fails, or when a wait for the other ranks lasts too long.
 *
 * A lone rank has no watchdog, so every call but the first also takes NULL. Only the main thread calls. */
#ifndef TS_VERIFIER_SVC_RANKS_WATCHDOG_H
#define TS_VERIFIER_SVC_RANKS_WATCHDOG_H

#include "verifier_svc/ranks/heartbeat.h"

typedef struct ts_watchdog ts_watchdog;

typedef struct ts_watchdog_setup {
    int rank, ranks;
    int timeout; /* seconds */
    const ts_links *links;
    /* Must end the process. Called on the watchdog's thread if the main thread has not destroyed the watchdog soon
     * after a verdict, since it may be stuck in NCCL or CUDA. With a fault, the thread's error message is the cause. */
    void (*quit)(void *context, bool fault);
    void *context;
} ts_watchdog_setup;

/* From now on SIGTERM and SIGINT are the watchdog's to handle, until ts_watchdog_serve. */
ts_status ts_watchdog_create(const ts_watchdog_setup *setup, ts_watchdog **out);
void ts_watchdog_destroy(ts_watchdog *watchdog); /* after a verdict; returns once the peers have been told */

/* The device to abandon when the group ends in any way but an orderly one. */
void ts_watchdog_guard(ts_watchdog *watchdog, ts_device *device);

/* For rank 0: its main thread will now look for signals itself. */
void ts_watchdog_serve(ts_watchdog *watchdog);

/* A stretch of the main thread's work that waits on collectives. */
typedef struct ts_section {
    const char *name;
    bool needs_advice; /* trouble here is likely to come from the machine's settings */
} ts_section;

/* Starts the deadline of a section, which must be static; NULL ends it. */
void ts_watchdog_enter(ts_watchdog *watchdog, const ts_section *section);

/* A follower says how much it has loaded. Rank 0 reads the sum over the followers. */
void ts_watchdog_set_loaded(ts_watchdog *watchdog, size_t bytes);
size_t ts_watchdog_others_loaded(const ts_watchdog *watchdog);

/* A descriptor that is readable once there is a verdict. */
int ts_watchdog_alarm(const ts_watchdog *watchdog);

/* With TS_FAULT, this and the next make the cause the thread's error message. */
ts_verdict ts_watchdog_verdict(const ts_watchdog *watchdog);

/* Ends the group, unless it has ended: in order for TS_OK, or else with the thread's error message as the cause. */
ts_verdict ts_watchdog_conclude(ts_watchdog *watchdog, ts_status status);

#endif
