/* Engine calls on all ranks: rank 0 sends each before it makes it, and the others send nothing back. */
#include "verifier_svc/ranks/command.h"
#include "verifier_svc/ranks/state.h"

#include <stdlib.h>

/* Waking a process would add to every step. On a CPU, polling would take the processors from the model. */
static const double GPU_SPIN_SECONDS = 0.02;

static bool on_gpu(const ts_tp_group *group) {
    return group->model.device->kind == TS_DEVICE_CUDA;
}

/* Between GPUs a collective can hang with every process alive. On a CPU a step may just be long. */
static void begin_call(const ts_tp_group *group) {
    static const ts_section STEP = {.name = "a step"};
    ts_watchdog_enter(group->watchdog, on_gpu(group) ? &STEP : NULL);
}

static ts_status end_call(const ts_tp_group *group, ts_status status) {
    ts_watchdog_enter(group->watchdog, NULL);
    return status;
}

/* On every rank. The others get rank 0's. */
static ts_status share_masks(const ts_tp_group *group, ts_token_masks *masks) {
    int32_t count = masks->count;
    TS_TRY(ts_tp_group_broadcast(group, &count, sizeof count));
    masks->count = count;
    TS_TRY(ts_tp_group_broadcast(group, masks->of_output, masks->outputs * sizeof *masks->of_output));
    TS_TRY(ts_command_check_masks(masks) == TS_OK ? TS_OK : TS_INTERNAL); /* Half of the step has run. */
    return ts_tp_group_broadcast(group, masks->bits, sizeof *masks->bits * count * masks->words);
}

/* On every rank. Only rank 0 has a writer. */
static ts_status run_step(const ts_tp_group *group, const ts_taps *taps, const ts_step_item *items, int count,
                          const ts_mask_writer *writer, ts_step_result *results) {
    ts_token_masks *masks;
    TS_TRY(ts_engine_begin_step(group->model.engine, taps, items, count, &masks));
    if (masks != NULL && writer != NULL) {
        writer->write(writer->context, masks);
    }
    TS_TRY(masks != NULL && group->ranks > 1 ? share_masks(group, masks) : TS_OK);
    return ts_engine_end_step(group->model.engine, items, count, results);
}

ts_status ts_tp_group_step(ts_tp_group *group, const ts_taps *taps, const ts_step_item *items, int count,
                           ts_mask_writer writer, ts_step_result *results) {
    if (group->ranks > 1) {
        TS_TRY(ts_command_write_step(taps, items, count, &group->command));
        begin_call(group);
        TS_TRY(ts_tp_group_broadcast(group, group->command.data, group->command.bytes));
    }
    return end_call(group, run_step(group, taps, items, count, &writer, results));
}

ts_status ts_tp_group_read_logits(ts_tp_group *group, int item, float *out) {
    if (group->ranks > 1) {
        TS_TRY(ts_command_write_read_logits(item, &group->command));
        begin_call(group);
        TS_TRY(ts_tp_group_broadcast(group, group->command.data, group->command.bytes));
    }
    return end_call(group, ts_engine_read_logits(group->model.engine, item, out));
}

typedef struct follower {
    ts_step_command step;
    ts_step_result results[TS_MAX_TREE_NODES];
} follower;

static ts_status follow_once(ts_tp_group *group, follower *self) {
    const ts_tp_group_model *model = &group->model;
    int socket = group->links.sockets[group->rank][TS_COMMANDS];
    ts_patience patience = ts_tp_group_patience(group);
    patience.spin_seconds = on_gpu(group) ? GPU_SPIN_SECONDS : 0;
    ts_command_header header;
    TS_TRY(ts_socket_receive(socket, &header, sizeof header, patience));
    TS_TRY(ts_command_check_header(&header, &model->limits, self->step.count));
    if (header.kind == TS_COMMAND_READ_LOGITS) {
        begin_call(group);
        return end_call(group, ts_engine_read_logits(model->engine, header.argument, NULL));
    }
    ts_step_command *step = &self->step;
    TS_TRY(ts_buffer_reserve(&group->command, header.body_bytes));
    TS_TRY(ts_socket_receive(socket, group->command.data, header.body_bytes, patience));
    TS_TRY(ts_command_read_step(&header, group->command.data, ts_engine_config(model->engine), &model->limits, step));
    begin_call(group);
    ts_status status = run_step(group, &step->taps, step->items, step->count, NULL, self->results);
    return end_call(group, status == TS_INVALID ? TS_OK : status); /* rank 0's engine has refused it too */
}

ts_status ts_tp_group_follow(ts_tp_group *group) {
    follower *self = calloc(1, sizeof *self);
    ts_status status = self != NULL ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of host memory");
    while (status == TS_OK) {
        status = follow_once(group, self);
    }
    free(self);
    return status;
}
