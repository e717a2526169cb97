#include "common/rpc/internal.h"

#include <grpc/support/alloc.h>
#include <grpc/support/log.h>

enum {
    WAIT_MILLISECONDS = 50,
    MAX_EVENTS_A_POLL = 1024, /* so that a flood of events cannot keep the caller from its work */
};

struct ts_loop {
    grpc_completion_queue *queue;
    long expected; /* operations that have not completed */
};

static void drop_log_line(gpr_log_func_args *line) {
    (void)line;
}

ts_loop *ts_loop_create(void) {
    /* Every failure reaches the caller as a status, and gRPC's own account of it runs to many lines. */
    gpr_set_log_function(drop_log_line);
    grpc_init();
    ts_loop *loop = gpr_zalloc(sizeof *loop);
    loop->queue = grpc_completion_queue_create_for_next(NULL);
    return loop;
}

void ts_loop_destroy(ts_loop *loop) {
    if (loop == NULL) {
        return;
    }
    while (loop->expected > 0) {
        ts_loop_wait(loop);
    }
    grpc_completion_queue_destroy(loop->queue);
    gpr_free(loop);
    grpc_shutdown_blocking();
}

grpc_completion_queue *ts_loop_queue(ts_loop *loop) {
    return loop->queue;
}

void ts_loop_expect(ts_loop *loop) {
    loop->expected++;
}

static bool handle_event(ts_loop *loop, gpr_timespec deadline) {
    grpc_event event = grpc_completion_queue_next(loop->queue, deadline, NULL);
    if (event.type != GRPC_OP_COMPLETE) {
        return false;
    }
    loop->expected--;
    const ts_tag *tag = event.tag;
    tag->done(tag->context, event.success != 0);
    return true;
}

void ts_loop_wait(ts_loop *loop) {
    handle_event(loop, gpr_time_from_millis(WAIT_MILLISECONDS, GPR_TIMESPAN));
}

void ts_loop_poll(ts_loop *loop) {
    int events = 0;
    while (events < MAX_EVENTS_A_POLL && handle_event(loop, gpr_inf_past(GPR_CLOCK_MONOTONIC))) {
        events++;
    }
}
