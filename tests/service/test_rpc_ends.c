/* A server and its client in two processes, for what only an owner of the loop can bring about. */
#include "common/rpc/client.h"
#include "common/rpc/messages/generate_codec.h"
#include "common/rpc/server.h"

#include <poll.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    KEEPALIVE_SECONDS = 2,
    STEP_MILLISECONDS = 5000, /* more than the silence before a ping and the wait for its answer together */
    MESSAGES = 64,
    MESSAGE_BYTES = 1 << 18, /* together far more than a socket holds */
    PATIENCE_SECONDS = 120,
};

static void keep_call(void *context, ts_stream *stream) {
    *(ts_stream **)context = stream;
}

/* Takes one call, is away from the loop for a long step, queues its answers, and shuts down at once. */
static int serve(void) {
    ts_loop *loop = ts_loop_create();
    ts_server *server;
    ts_server_options options = {.listen = "127.0.0.1:0", .keepalive = KEEPALIVE_SECONDS};
    if (ts_server_open(loop, &options, MESSAGE_BYTES, &server) != TS_OK) {
        return EXIT_FAILURE;
    }
    ts_stream *stream = NULL;
    ts_server_start(server, TS_GENERATE_METHOD, keep_call, &stream);
    while (stream == NULL) {
        ts_loop_wait(loop);
    }
    poll(NULL, 0, STEP_MILLISECONDS);
    static char text[MESSAGE_BYTES];
    memset(text, 'x', sizeof text);
    for (int i = 0; i < MESSAGES; i++) {
        ts_generate_response_send(stream, &(ts_generate_response){.text = {text, sizeof text}});
    }
    ts_stream_finish(stream, TS_OK);
    ts_server_destroy(server);
    ts_loop_destroy(loop);
    return EXIT_SUCCESS;
}

static pid_t start_server(char *line, int capacity) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    fflush(stdout);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        dup2(ends[1], STDOUT_FILENO);
        _exit(serve());
    }
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    assert_non_null(fgets(line, capacity, output));
    line[strcspn(line, "\n")] = '\0';
    fclose(output);
    return child;
}

static void a_long_step_and_a_shutdown_lose_no_message(void **state) {
    (void)state;
    char line[256];
    pid_t child = start_server(line, sizeof line);
    ts_client_target target = {
        .address = line + strlen("listening on "), .keepalive = KEEPALIVE_SECONDS, .timeout = PATIENCE_SECONDS};
    ts_loop *loop = ts_loop_create();
    ts_stream *stream;
    assert_int_equal(ts_client_open(loop, &target, TS_GENERATE_METHOD, &stream), TS_OK);
    int messages = 0;
    while (!ts_stream_ended(stream)) {
        ts_loop_wait(loop);
        ts_packet *packet = ts_stream_take(stream);
        messages += packet != NULL;
        ts_packet_destroy(packet);
    }
    assert_string_equal(ts_stream_outcome(stream) == TS_OK ? "" : ts_error_message(), "");
    assert_int_equal(messages, MESSAGES);
    ts_stream_abort(stream, TS_CANCELLED);
    ts_loop_destroy(loop);
    int how;
    assert_int_equal(waitpid(child, &how, 0), child);
    assert_int_equal(how, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_long_step_and_a_shutdown_lose_no_message)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
