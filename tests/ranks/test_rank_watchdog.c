/* Two ranks' watchdogs in one process, for the hangs that no signal can stage: every process is alive, and a main
 * thread never comes back. */
#include "verifier_svc/ranks/sockets.h"
#include "verifier_svc/ranks/watchdog.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cmocka.h>

enum {
    RANKS = 2,
    TIMEOUT = 2,
    PATIENCE = 120, /* only a hang should ever reach it */
};

typedef struct rank {
    ts_links links;
    ts_watchdog *watchdog;
    int quit_event;
    char last_words[TS_CAUSE_BYTES];
} rank;

static void note_quit(void *context, bool fault) {
    rank *self = context;
    snprintf(self->last_words, sizeof self->last_words, "%s", fault ? ts_error_message() : "");
    eventfd_write(self->quit_event, 1);
}

static void await(int descriptor) {
    assert_int_equal(ts_socket_wait(descriptor, POLLIN, ts_patience_for(PATIENCE)), TS_OK);
}

static void a_collective_that_hangs_ends_every_rank_and_names_the_settings(void **state) {
    (void)state;
    static const ts_section STUCK = {.name = "a trial", .needs_advice = true};
    int ends[RANKS];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    ts_device *device;
    assert_int_equal(ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CPU, .threads = 1}, &device), TS_OK);
    rank ranks[RANKS];
    for (int i = 0; i < RANKS; i++) {
        ranks[i] = (rank){.quit_event = eventfd(0, 0)};
        ts_links_init(&ranks[i].links);
        ranks[i].links.sockets[1][TS_HEARTBEAT] = ends[i];
        ts_watchdog_setup setup = {i, RANKS, TIMEOUT, &ranks[i].links, note_quit, &ranks[i]};
        assert_int_equal(ts_watchdog_create(&setup, &ranks[i].watchdog), TS_OK);
    }
    ts_watchdog_set_loaded(ranks[1].watchdog, 1234);
    ts_watchdog_guard(ranks[0].watchdog, device);
    ts_watchdog_enter(ranks[0].watchdog, &STUCK);

    for (int i = 0; i < RANKS; i++) {
        await(ts_watchdog_alarm(ranks[i].watchdog));
        assert_int_equal(ts_watchdog_conclude(ranks[i].watchdog, TS_FAIL(TS_INTERNAL, "a consequence")), TS_FAULT);
        assert_non_null(strstr(ts_error_message(), "a trial took more than 2 s (--rank-timeout); "));
        assert_non_null(strstr(ts_error_message(), "/dev/shm"));
        await(ranks[i].quit_event);
        assert_int_equal(eventfd_read(ranks[i].quit_event, &(eventfd_t){0}), 0);
        assert_string_equal(ranks[i].last_words, ts_error_message());
    }
    assert_int_equal(ts_watchdog_others_loaded(ranks[0].watchdog), 1234);
    for (int i = 0; i < RANKS; i++) {
        ts_watchdog_destroy(ranks[i].watchdog);
        ts_links_close_rank(&ranks[i].links, 1);
        ts_socket_close(&ranks[i].quit_event);
    }
    ts_device_destroy(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_collective_that_hangs_ends_every_rank_and_names_the_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
