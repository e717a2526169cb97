/* treespec-both VERIFIER_OPTION... --and DRAFTER_OPTION...: the two services as threads of one process.
 *
 * Processes take turns on a GPU, and each turn costs more than a small drafter's pass. Threads share its context, and
 * the embedding too. They still speak gRPC. The process behaves as the drafter's would, after printing the verifier's
 * lines; the verifier is its guest, and stops when the drafter has. */
#include "common/base/lifetime.h"
#include "common/base/log.h"
#include "drafter_svc/program.h"
#include "verifier_svc/program.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct arguments {
    int count;
    char **words;
} arguments;

/* What the verifier hands over. The callbacks take no context, as there is only ever one. */
static sem_t listening;
static char verifier_option[256];
static ts_embedding_loan embedding;

static void on_listening(const char *address, const ts_embedding_loan *loan) {
    snprintf(verifier_option, sizeof verifier_option, "--verifier=%s", address);
    embedding = *loan;
    sem_post(&listening);
}

/* The drafter may still be reading the embedding, so nothing can be freed. The cause is in the log. */
static void on_ended(ts_status outcome) {
    if (outcome != TS_OK) {
        _exit(EXIT_FAILURE);
    }
}

static void *run_verifier(void *context) {
    static const ts_verifier_host HOST = {on_listening, on_ended};
    const arguments *own = context;
    ts_lifetime_become_guest();
    int exit_code = ts_verifier_main(own->count, own->words, &HOST);
    if (exit_code != EXIT_SUCCESS || !ts_lifetime_stopping()) {
        _exit(exit_code);
    }
    return NULL;
}

int main(int argc, char **argv) {
    ts_lifetime_loading();
    ts_lifetime_watch();
    ts_log_setup("treespec-both", false);
    arguments verifier = {1, argv};
    while (verifier.count < argc && strcmp(argv[verifier.count], "--and") != 0) {
        verifier.count++;
    }
    if (verifier.count == argc) {
        ts_log_error("this program is started by treespec itself; see --one-process in treespec serve --help");
        return 2;
    }
    pthread_t guest;
    if (sem_init(&listening, 0, 0) != 0 || pthread_create(&guest, NULL, run_verifier, &verifier) != 0) {
        ts_log_error("cannot start a thread");
        return EXIT_FAILURE;
    }
    while (sem_wait(&listening) != 0) {
    }

    /* The verifier has read its words, so the last of them gives way to the drafter's name. */
    argv[verifier.count - 1] = argv[0];
    argv[verifier.count] = verifier_option;
    int exit_code = ts_drafter_main(argc - verifier.count + 1, argv + verifier.count - 1, &embedding);
    ts_lifetime_dismiss_guest();
    pthread_join(guest, NULL);
    return exit_code;
}
