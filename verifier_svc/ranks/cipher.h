/* TLS on the sockets between hosts' ranks. It is TLS 1.3 with a pre-shared key that is derived from the token, so each
 * end proves that it has the token, and no certificate is needed.
 *
 * A session belongs to its descriptor, and sockets.h moves a descriptor's bytes through it. Sessions are made before
 * any thread or rank starts. Afterwards one thread of one process uses each; other processes drop their copies in
 * silence.
 */
#ifndef TS_VERIFIER_SVC_RANKS_CIPHER_H
#define TS_VERIFIER_SVC_RANKS_CIPHER_H

#include "kernels/base/status.h"

#include <stdbool.h>
#include <sys/types.h>

enum {
    TS_TLS_FIRST_BYTE = 0x16 /* of a handshake */
};

/* Gives a socket that never blocks a session. The caller's end speaks first. */
ts_status ts_cipher_attach(int socket, const char *token, bool is_caller);

/* Goes on with the handshake. `awaited` is the poll events that it needs next, or 0 once it is over. Fails with
 * TS_UNAVAILABLE if the connection closed, and with TS_MISMATCH if the peer has another token or none. */
ts_status ts_cipher_shake(int socket, short *awaited);

/* These two also take a socket that has no session. Detaching sends nothing. */
bool ts_cipher_covers(int socket);
void ts_cipher_detach(int socket);

/* Bytes have been decrypted and not yet taken, which poll cannot know. */
bool ts_cipher_holds_input(int socket);

/* As send and recv. A send that fails with EAGAIN must be made again with the same bytes. */
ssize_t ts_cipher_send(int socket, const void *data, size_t bytes);
ssize_t ts_cipher_receive(int socket, void *data, size_t bytes);

#endif
