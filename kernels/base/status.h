/* The project's one status type, and the message that goes with a failure. It lives in the lowest layer so that
 * every other layer can use it. */
#ifndef TS_KERNELS_BASE_STATUS_H
#define TS_KERNELS_BASE_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ts_status {
    TS_OK = 0,
    TS_INVALID,     /* an argument, a message or a file is malformed */
    TS_NOT_FOUND,   /* a file, tensor or sequence does not exist */
    TS_MISMATCH,    /* two well-formed things do not belong together, or came in the wrong order */
    TS_UNSUPPORTED, /* well formed, but asks for something that treespec does not do */
    TS_EXHAUSTED,   /* memory, cache pages or a stated limit ran out */
    TS_UNAVAILABLE, /* a peer or device cannot be reached */
    TS_CANCELLED,
    TS_INTERNAL, /* a device fault or a broken invariant */
} ts_status;

enum {
    TS_ERROR_MESSAGE_BYTES = 1024
};

/* Replaces this thread's error message, which may itself be one of the arguments. */
void ts_error_set(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The message of this thread's latest failure: one line, valid until the thread's next failure. */
const char *ts_error_message(void);

/* Records a message and yields `status`: `return TS_FAIL(TS_INVALID, "%s: is empty", path);` */
#define TS_FAIL(status, ...) (ts_error_set(__VA_ARGS__), (status))

/* Returns from the calling function unless `call` succeeds. */
#define TS_TRY(call)                                                                                                   \
    do {                                                                                                               \
        ts_status ts_tried = (call);                                                                                   \
        if (ts_tried != TS_OK) {                                                                                       \
            return ts_tried;                                                                                           \
        }                                                                                                              \
    } while (0)

#ifdef __cplusplus
}
#endif
#endif
