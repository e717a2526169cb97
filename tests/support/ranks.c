#include "tests/support/ranks.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct member {
    pthread_t thread;
    ts_device *device;
    ts_membership membership;
    const ts_ticket *ticket;
    rank_body *body;
    void *context;
} member;

void must(ts_status status) {
    if (status != TS_OK) {
        fprintf(stderr, "a rank failed: %s\n", ts_error_message());
        _Exit(EXIT_FAILURE);
    }
}

static void *run_member(void *argument) {
    const member *self = argument;
    ts_collective *collective = NULL;
    must(ts_collective_join(self->device, &self->membership, self->ticket, &collective));
    self->body(self->context, self->device, self->membership.rank, self->membership.ranks, collective);
    ts_collective_destroy(collective);
    ts_device_destroy(self->device);
    return NULL;
}

void run_as_ranks(int ranks, rank_body *body, void *context) {
    ts_ticket ticket;
    member members[TS_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        member *one = &members[rank];
        *one = (member){
            .membership = {rank, ranks, .one_host = true}, .ticket = &ticket, .body = body, .context = context};
        must(ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CPU, .threads = 1}, &one->device));
        if (rank == 0) {
            must(ts_collective_invite(one->device, &one->membership, &ticket));
        }
        must(pthread_create(&one->thread, NULL, run_member, one) == 0 ? TS_OK : TS_FAIL(TS_EXHAUSTED, "no thread"));
    }
    for (int rank = 0; rank < ranks; rank++) {
        pthread_join(members[rank].thread, NULL);
    }
}
