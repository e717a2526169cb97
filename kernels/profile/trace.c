#include "kernels/profile/trace.h"

#include "kernels/base/clock.h"
#include "kernels/profile/traffic.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_CALLS = 1 << 16, /* in a pass */
    MAX_GRAPHS = 8,      /* in a pass */
    PAUSE = -1,          /* in place of an operation: it ends the one before, and its own time goes nowhere */
};

/* A graph that fills the calls from `first` up to `end`, whose stamps it has built in. */
typedef struct traced_graph {
    unsigned char key[TS_MAX_GRAPH_KEY_BYTES];
    size_t key_bytes;
    int first, end;
    uint64_t serial; /* 0 if the entry is unused */
} traced_graph;

struct ts_trace {
    ts_device *device;
    ts_arena *arena;
    /* During a pass the device has `watched`, which is `plain` but for its waits and replays. */
    const ts_backend *plain;
    ts_backend watched;
    ts_trace_mode mode;
    ts_trace_totals totals;

    int calls;                 /* so far in this pass */
    int operations[MAX_CALLS]; /* of each call. A replay leaves them as its recording did. */
    uint64_t *stamps;          /* [MAX_CALLS] nanoseconds, on the device; 0 until written */
    uint64_t host_stamps[MAX_CALLS];
    ts_view spare; /* for a pause's kernel to write */

    int graph_count; /* so far in this pass */
    traced_graph graphs[MAX_GRAPHS];
    uint64_t last_serial;

    int matrix_count; /* so far in this pass */
    const ts_matrix *matrices[MAX_CALLS];
};

static void stamp_call(ts_trace *trace, int operation) {
    ts_device *device = trace->device;
    if (trace->calls == MAX_CALLS) {
        ts_device_fail(device, TS_EXHAUSTED, "a trace holds at most %d calls", MAX_CALLS);
        return;
    }
    uint64_t *stamp = &trace->stamps[trace->calls];
    trace->operations[trace->calls++] = operation;
    if (device->info.kind == TS_DEVICE_CUDA) {
        device->stamp = stamp;
    } else {
        *stamp = (uint64_t)(ts_clock_seconds() * 1e9);
    }
}

/* Only a kernel can stamp a GPU's clock, so the smallest one is queued. */
static void pause_clock(ts_trace *trace) {
    if (trace->calls > 0 && trace->operations[trace->calls - 1] != PAUSE && trace->device->failure == TS_OK) {
        stamp_call(trace, PAUSE);
        trace->plain->add_rows(trace->device, &(ts_add_rows_params){.out = trace->spare, .width = trace->spare.stride});
    }
}

static void wait_traced(ts_device *device) {
    ts_trace *trace = device->trace;
    pause_clock(trace);
    if (trace->plain->wait != NULL) {
        device->backend = trace->plain;
        trace->plain->wait(device);
        device->backend = &trace->watched;
    }
}

typedef struct recording {
    ts_trace *trace;
    traced_graph *graph;
    void (*enqueue)(void *);
    void *context;
} recording;

static void record_graph(void *context) {
    const recording *self = context;
    self->enqueue(self->context);
    pause_clock(self->trace);
    self->graph->end = self->trace->calls;
}

/* The graph has a key of its own, so that the untraced one stays as it is. */
static void replay_traced(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *),
                          void *context) {
    ts_trace *trace = device->trace;
    if (trace->mode == TS_TRACE_COUNT || trace->plain->replay == NULL) {
        enqueue(context);
        return;
    }
    if (trace->graph_count == MAX_GRAPHS) {
        ts_device_fail(device, TS_EXHAUSTED, "a trace holds at most %d graphs", MAX_GRAPHS);
        return;
    }
    traced_graph *graph = &trace->graphs[trace->graph_count++];
    if (graph->serial == 0 || graph->first != trace->calls || graph->key_bytes != key_bytes ||
        memcmp(graph->key, key, key_bytes) != 0) {
        *graph = (traced_graph){
            .key_bytes = key_bytes, .first = trace->calls, .end = trace->calls, .serial = ++trace->last_serial};
        memcpy(graph->key, key, key_bytes);
    }
    const uint64_t own_key[] = {(uintptr_t)trace, graph->serial};
    device->backend = trace->plain;
    trace->plain->replay(device, own_key, sizeof own_key, record_graph, &(recording){trace, graph, enqueue, context});
    device->backend = &trace->watched;
    trace->calls = graph->end;
}

ts_status ts_trace_create(ts_device *device, ts_trace **out) {
    ts_trace *trace = calloc(1, sizeof *trace);
    if (trace == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    trace->device = device;
    ts_status status = ts_arena_create(device, &trace->arena);
    if (status == TS_OK) {
        trace->stamps = ts_arena_alloc(trace->arena, sizeof trace->host_stamps);
        trace->spare = ts_arena_view(trace->arena, TS_F32, 1, 8);
        status = ts_device_sync(device);
    }
    if (status != TS_OK) {
        ts_trace_destroy(trace);
        trace = NULL;
    }
    *out = trace;
    return status;
}

void ts_trace_destroy(ts_trace *trace) {
    if (trace != NULL) {
        ts_arena_destroy(trace->arena);
        free(trace);
    }
}

void ts_trace_clear(ts_trace *trace) {
    memset(&trace->totals, 0, sizeof trace->totals);
    memset(trace->graphs, 0, sizeof trace->graphs);
}

void ts_trace_begin(ts_trace *trace, ts_trace_mode mode) {
    ts_device *device = trace->device;
    size_t used_bytes = trace->calls * sizeof *trace->stamps;
    memset(trace->host_stamps, 0, used_bytes);
    ts_device_copy(device, trace->stamps, trace->host_stamps, used_bytes);
    trace->mode = mode;
    trace->calls = trace->graph_count = trace->matrix_count = 0;

    trace->plain = device->backend;
    trace->watched = *device->backend;
    trace->watched.wait = wait_traced;
    trace->watched.replay = replay_traced;
    device->backend = &trace->watched;
    device->trace = trace;
}

/* A call that launched no kernel, or began after its successor, takes no time. The last call is a pause. */
static void add_times(ts_trace *trace) {
    uint64_t next = UINT64_MAX;
    for (int call = trace->calls - 1; call >= 0; call--) {
        uint64_t stamp = trace->host_stamps[call];
        uint64_t begun = stamp != 0 && stamp < next ? stamp : next;
        if (trace->operations[call] != PAUSE) {
            ts_trace_operation *operation = &trace->totals.operations[trace->operations[call]];
            operation->timed_calls++;
            operation->seconds += (double)(next - begun) * 1e-9;
        }
        next = begun;
    }
}

ts_status ts_trace_end(ts_trace *trace) {
    ts_device *device = trace->device;
    pause_clock(trace);
    device->backend = trace->plain;
    device->trace = NULL;
    device->stamp = NULL;
    ts_device_copy(device, trace->host_stamps, trace->stamps, trace->calls * sizeof *trace->stamps);
    TS_TRY(ts_device_sync(device));
    if (trace->mode == TS_TRACE_TIME) {
        add_times(trace);
    }
    return TS_OK;
}

const ts_trace_totals *ts_trace_read(const ts_trace *trace) {
    return &trace->totals;
}

/* Notes a call. Gives its operation if this pass counts, and otherwise NULL. */
static ts_trace_operation *note_call(ts_trace *trace, const char *name) {
    ts_trace_totals *totals = &trace->totals;
    int index = 0;
    while (index < totals->count && strcmp(totals->operations[index].name, name) != 0) {
        index++;
    }
    if (index == TS_TRACE_MAX_NAMES) {
        ts_device_fail(trace->device, TS_EXHAUSTED, "a trace holds at most %d names", TS_TRACE_MAX_NAMES);
        return NULL;
    }
    ts_trace_operation *operation = &totals->operations[index];
    if (index == totals->count) {
        snprintf(operation->name, sizeof operation->name, "%s", name);
        totals->count++;
    }
    if (trace->mode != TS_TRACE_COUNT) {
        stamp_call(trace, index);
        return NULL;
    }
    operation->counted_calls++;
    return operation;
}

void ts_trace_note(ts_device *device, const char *name) {
    if (device->trace != NULL) {
        note_call(device->trace, name);
    }
}

static void name_product(const ts_matrix *matrix, bool of_experts, char name[TS_TRACE_NAME_BYTES]) {
    const ts_matrix_shape *shape = &matrix->shape;
    const char *format =
        ts_weight_format_name((ts_weight_format){.encoding = shape->format.encoding, .dtype = matrix->dtype});
    int rows = shape->gated ? 2 * shape->outputs : shape->outputs;
    if (!of_experts && shape->count > 1) {
        snprintf(name, TS_TRACE_NAME_BYTES, "matmul %dx%dx%d %s", shape->count, rows, shape->inputs, format);
    } else {
        snprintf(name, TS_TRACE_NAME_BYTES, "%s %dx%d %s", of_experts ? "experts" : "matmul", rows, shape->inputs,
                 format);
    }
}

static bool is_first_use(ts_trace *trace, const ts_matrix *matrix) {
    for (int i = 0; i < trace->matrix_count; i++) {
        if (trace->matrices[i] == matrix) {
            return false;
        }
    }
    if (trace->matrix_count < MAX_CALLS) {
        trace->matrices[trace->matrix_count++] = matrix;
    }
    return true;
}

/* `touched` says which members of a stack are read, or is NULL for all. */
static void count_matrix(ts_trace *trace, ts_trace_operation *counted, const ts_matrix *matrix, const bool *touched) {
    double bytes = ts_traffic_matrix(matrix, touched);
    counted->bytes += bytes;
    trace->totals.bytes += is_first_use(trace, matrix) ? bytes : 0;
}

void ts_trace_note_product(ts_device *device, const ts_matrix *matrix, const ts_routing *routing) {
    ts_trace *trace = device->trace;
    if (trace == NULL) {
        return;
    }
    char name[TS_TRACE_NAME_BYTES];
    name_product(matrix, routing != NULL, name);
    ts_trace_operation *counted = note_call(trace, name);
    if (counted != NULL) {
        ts_expert_use use = routing != NULL ? ts_traffic_experts(device, routing) : (ts_expert_use){0};
        count_matrix(trace, counted, matrix, routing != NULL ? use.touched : NULL);
    }
}

void ts_trace_note_pair(ts_device *device, const ts_matrix *first, const ts_matrix *second) {
    if (device->trace == NULL) {
        return;
    }
    char name[TS_TRACE_NAME_BYTES];
    char second_name[TS_TRACE_NAME_BYTES];
    name_product(first, false, name);
    name_product(second, false, second_name);
    size_t used = strlen(name);
    snprintf(name + used, sizeof name - used, " +%s", strchr(second_name, ' '));
    ts_trace_operation *counted = note_call(device->trace, name);
    if (counted != NULL) {
        count_matrix(device->trace, counted, first, NULL);
        count_matrix(device->trace, counted, second, NULL);
    }
}

void ts_trace_note_attention(ts_device *device, const ts_attention_params *params) {
    ts_trace_operation *counted = device->trace != NULL ? note_call(device->trace, "attention") : NULL;
    if (counted != NULL) {
        double bytes = ts_traffic_attention(device, params);
        counted->bytes += bytes;
        device->trace->totals.bytes += bytes;
    }
}

void ts_trace_note_routing(ts_device *device, const ts_routing *routing) {
    if (device->trace == NULL || device->trace->mode != TS_TRACE_COUNT) {
        return;
    }
    ts_trace_totals *totals = &device->trace->totals;
    ts_expert_use use = ts_traffic_experts(device, routing);
    double missed_by_a_row = 1.0 - (double)routing->top_k / routing->expert_count;
    double expected = routing->expert_count * (1.0 - pow(missed_by_a_row, use.rows));
    double spread = expected > 0 ? use.count / expected : 1.0;
    totals->worst_spread = totals->routings++ == 0 ? spread : fmin(totals->worst_spread, spread);
    totals->touched_experts += use.count;
    totals->expected_experts += expected;
}
