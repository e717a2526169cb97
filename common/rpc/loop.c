#include "common/rpc/internal.h"
#include "common/rpc/stand_in.h"
#include "kernels/base/clock.h"

#include <grpc/support/alloc.h>
#include <grpc/support/log.h>
#include <sched.h>

enum {
    WAIT_MILLISECONDS = 50,
    MAX_EVENTS_A_POLL = 1024, /* so that a flood of events cannot keep the caller from its work */
};

static const double SPIN_SECONDS = 0.02;

struct ts_loop {
    grpc_completion_queue *queue;
    ts_stand_in *stand_in;
    int flushing;
    long expected; /* operations that have not completed */
    ts_tag *deferred;
    bool spinning;
    bool idle; /* the last wait saw no event */
};

static void drop_log_line(gpr_log_func_args *line) {
    (void)line;
}

ts_loop *ts_loop_create(void) {
    /* Until a server starts, every failure reaches the caller as a status, and gRPC's own account runs to many lines.
     */
    gpr_set_log_function(drop_log_line);
    grpc_init();
    ts_loop *loop = gpr_zalloc(sizeof *loop);
    loop->queue = grpc_completion_queue_create_for_next(NULL);
    loop->stand_in = ts_stand_in_create();
    return loop;
}

static void run_deferred(ts_loop *loop) {
    while (loop->deferred != NULL) {
        const ts_tag *tag = loop->deferred;
        loop->deferred = tag->next;
        tag->done(tag->context, true);
    }
}

void ts_loop_destroy(ts_loop *loop) {
    if (loop == NULL) {
        return;
    }
    run_deferred(loop);
    while (loop->expected > 0) {
        ts_loop_wait(loop);
    }
    ts_stand_in_destroy(loop->stand_in);
    grpc_completion_queue_destroy(loop->queue);
    gpr_free(loop);
    grpc_shutdown_blocking();
}

grpc_completion_queue *ts_loop_queue(ts_loop *loop) {
    return loop->queue;
}

int *ts_loop_flushing(ts_loop *loop) {
    return &loop->flushing;
}

void ts_loop_expect(ts_loop *loop) {
    loop->expected++;
}

void ts_loop_defer(ts_loop *loop, ts_tag *tag) {
    tag->next = loop->deferred;
    loop->deferred = tag;
}

static bool handle_event(ts_loop *loop, gpr_timespec deadline) {
    run_deferred(loop);
    ts_stand_in_dismiss(loop->stand_in);
    grpc_event event = grpc_completion_queue_next(loop->queue, deadline, NULL);
    if (event.type != GRPC_OP_COMPLETE) {
        return false;
    }
    loop->expected--;
    const ts_tag *tag = event.tag;
    tag->done(tag->context, event.success != 0);
    return true;
}

static bool handle_ready_event(ts_loop *loop) {
    return handle_event(loop, gpr_inf_past(GPR_CLOCK_MONOTONIC));
}

static bool spin(ts_loop *loop) {
    double deadline = ts_clock_seconds() + SPIN_SECONDS;
    while (!handle_ready_event(loop)) {
        if (ts_clock_seconds() > deadline) {
            return false;
        }
        sched_yield(); /* where cores are short, the peer may be waiting for this one */
    }
    return true;
}

void ts_loop_wait(ts_loop *loop) {
    if (loop->spinning && !loop->idle) {
        loop->idle = !spin(loop);
    } else {
        loop->idle = !handle_event(loop, gpr_time_from_millis(WAIT_MILLISECONDS, GPR_TIMESPAN));
    }
}

void ts_loop_set_spinning(ts_loop *loop, bool spinning) {
    loop->spinning = spinning;
}

/* After an operation has completed without a wait, gRPC spends the next poll on that wake-up and does not look at its
 * sockets. So one empty poll proves nothing: a caller that writes between polls would never get to read. */
void ts_loop_poll(ts_loop *loop) {
    for (int events = 0, empty_polls = 0; events < MAX_EVENTS_A_POLL && empty_polls < 2;) {
        bool handled = handle_ready_event(loop);
        events += handled;
        empty_polls = handled ? 0 : empty_polls + 1;
    }
}
