#include "common/grammar/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static const char PROGRAM[] = "treespec-grammar-trial";

enum {
    MOST_AT_ONCE = 4
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    int running;
} trials = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};

static void take_turn(void) {
    pthread_mutex_lock(&trials.lock);
    while (trials.running == MOST_AT_ONCE) {
        pthread_cond_wait(&trials.ended, &trials.lock);
    }
    trials.running++;
    pthread_mutex_unlock(&trials.lock);
}

static void end_turn(void) {
    pthread_mutex_lock(&trials.lock);
    trials.running--;
    pthread_cond_signal(&trials.ended);
    pthread_mutex_unlock(&trials.lock);
}

/* Returns 0 or an errno. The child gets `input` and no other file, and a group of its own, out of Ctrl-C's way. */
static int spawn(char *const *command, int input, pid_t *child) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int error = posix_spawn(child, command[0], &files, &attributes, command, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

static ts_status judge(int how) {
    if (WIFEXITED(how)) {
        return WEXITSTATUS(how) == 0 ? TS_OK
                                     : TS_FAIL(TS_UNAVAILABLE, "%s ended with code %d", PROGRAM, WEXITSTATUS(how));
    }
    if (WTERMSIG(how) == SIGKILL || WTERMSIG(how) == SIGXCPU) {
        return TS_FAIL(TS_INVALID, "the schema or grammar is too complex: compiling it passed the limit of %d s",
                       TS_TRIAL_SECONDS);
    }
    return TS_FAIL(
        TS_INVALID,
        "the schema or grammar is too deep or too large: compiling it passed the limit of %d MiB of stack or "
        "%d MiB of memory",
        TS_TRIAL_STACK_MIB, TS_TRIAL_MEMORY_MIB);
}

static ts_status run(char *const *command, int input) {
    pid_t child;
    int error = spawn(command, input, &child);
    if (error != 0) {
        return TS_FAIL(TS_UNAVAILABLE, "cannot start %s: %s", command[0], strerror(error));
    }
    int how;
    while (waitpid(child, &how, 0) < 0) {
        if (errno != EINTR) {
            return TS_FAIL(TS_UNAVAILABLE, "cannot wait for %s: %s", PROGRAM, strerror(errno));
        }
    }
    return judge(how);
}

ts_status ts_grammar_trial(const ts_llguidance *library, const char *lark, size_t bytes, int vocabulary) {
    char path[PATH_MAX];
    if (!ts_llguidance_find_helper(PROGRAM, path)) {
        return TS_FAIL(TS_UNSUPPORTED,
                       "schemas and grammars need libexec/treespec/%s, which this server lacks; install treespec again",
                       PROGRAM);
    }
    int input = memfd_create("grammar", MFD_CLOEXEC);
    ts_status status = TS_OK;
    if (input < 0 || write(input, lark, bytes) != (ssize_t)bytes) {
        status = TS_FAIL(TS_EXHAUSTED, "cannot pass a grammar to %s: %s", PROGRAM, strerror(errno));
    } else {
        char width[16];
        snprintf(width, sizeof width, "%d", vocabulary);
        take_turn();
        status = run((char *[]){path, (char *)library->path, width, NULL}, input);
        end_turn();
    }
    if (input >= 0) {
        close(input);
    }
    return status;
}
