/* gRPC's C API has no alarm. But a batch of no operations completes at once, even on a call that leads nowhere. */
#include "common/rpc/waker.h"

#include "common/rpc/internal.h"

#include <grpc/support/alloc.h>
#include <pthread.h>

struct ts_waker {
    ts_loop *loop;
    void (*woken)(void *context); /* NULL once the owner has destroyed it */
    void *context;
    grpc_channel *channel;
    grpc_call *call;
    ts_tag tag;
    pthread_mutex_t lock;
    bool ringing;
};

static void release(ts_waker *waker) {
    grpc_call_unref(waker->call);
    grpc_channel_destroy(waker->channel);
    pthread_mutex_destroy(&waker->lock);
    gpr_free(waker);
}

static void on_ring(void *context, bool ok) {
    (void)ok;
    ts_waker *waker = context;
    if (waker->woken == NULL) {
        release(waker);
        return;
    }
    ts_loop_expect(waker->loop); /* late, since the thread that rang could not */
    pthread_mutex_lock(&waker->lock);
    waker->ringing = false;
    pthread_mutex_unlock(&waker->lock);
    waker->woken(waker->context);
}

ts_waker *ts_waker_create(ts_loop *loop, void (*woken)(void *context), void *context) {
    ts_waker *waker = gpr_malloc(sizeof *waker);
    *waker = (ts_waker){.loop = loop,
                        .woken = woken,
                        .context = context,
                        .channel = grpc_lame_client_channel_create("waker", GRPC_STATUS_UNAVAILABLE, "it only wakes"),
                        .tag = {on_ring, waker, NULL}};
    waker->call =
        grpc_channel_create_call(waker->channel, NULL, 0, ts_loop_queue(loop), grpc_slice_from_static_string("/wake"),
                                 NULL, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    pthread_mutex_init(&waker->lock, NULL);
    return waker;
}

void ts_waker_destroy(ts_waker *waker) {
    if (waker != NULL && waker->ringing) {
        waker->woken = NULL;
        ts_loop_expect(waker->loop);
    } else if (waker != NULL) {
        release(waker);
    }
}

void ts_waker_ring(ts_waker *waker) {
    pthread_mutex_lock(&waker->lock);
    if (!waker->ringing) {
        waker->ringing = grpc_call_start_batch(waker->call, NULL, 0, &waker->tag, NULL) == GRPC_CALL_OK;
    }
    pthread_mutex_unlock(&waker->lock);
}
