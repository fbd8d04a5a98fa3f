/* Closing a socket with unread bytes resets it, and a client that is still sending then loses the reply that
 * refused it. So such a socket is kept for a few seconds while its bytes are thrown away. */
#pragma once

#include <uv.h>

typedef struct {
    struct qd_lingerer *first;
    int count;
} qd_lingerers;

/* Keeps a duplicate of the socket; the caller closes its own. */
void qd_linger(qd_lingerers *all, uv_loop_t *loop, int socket);

void qd_lingerers_close(qd_lingerers *all);
