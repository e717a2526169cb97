/* With an argument, the main thread races on purpose with a callback on one of gRPC's threads, and the process is then
 * killed, as a service in a fault test may be. Without one it only exits. */
#include <grpc/grpc.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

static volatile int contested;
static atomic_bool called; /* relaxed, so that it orders nothing */

static void on_shutdown(grpc_completion_queue_functor *functor, int ok) {
    (void)functor;
    contested = ok;
    atomic_store_explicit(&called, true, memory_order_relaxed);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc == 1) {
        return 0;
    }
    grpc_init();
    static grpc_completion_queue_functor functor = {.functor_run = on_shutdown};
    grpc_completion_queue_shutdown(grpc_completion_queue_create_for_callback(&functor, NULL));
    while (!atomic_load_explicit(&called, memory_order_relaxed)) {
        usleep(1000);
    }
    contested = 0;
    return raise(SIGKILL);
}
