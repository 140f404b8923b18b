/* One connection, from its start to its end: moves bytes between its channel and its session. */
#ifndef SH_NET_CONNECTION_H
#define SH_NET_CONNECTION_H

#include "core/dispatch.h"
#include "net/tls.h"
#include "net/wait.h"

typedef enum {
    SH_CONNECTION_UNUSED,
    SH_CONNECTION_SILENT, /* Nothing has come yet, so it costs no TLS buffers. */
    SH_CONNECTION_HANDSHAKING,
    SH_CONNECTION_SECURE,
    SH_CONNECTION_LINGERING, /* All is sent, but closing with unread input could lose it. */
} sh_connection_state_t;

typedef struct {
    sh_connection_state_t state;
    sh_channel_t *channel;
    uint64_t origin; /* See sh_server_make_room(). */
    uint64_t accepted_at;
    sh_tls_status_t input; /* What the handshake or reading waits for; DONE for nothing. */
    bool has_more_work;    /* It stopped only to let the others have their turn. */
    sh_tls_t tls;
    sh_session_t session;
} sh_connection_t;

/* Takes over the channel, and closes it in the end. */
void sh_connection_open(sh_connection_t *connection, sh_channel_t *channel, sh_bridge_t *bridge);
void sh_connection_close(sh_connection_t *connection);

/* Closes it, and discards what the peer has not acknowledged. After a plain close, lwIP keeps that
 * for the 19 minutes that it retransmits, in memory which the next handshake needs. */
void sh_connection_abort(sh_connection_t *connection);

/* Before sleeping, says what it waits for; afterwards, takes note of what happened. */
void sh_connection_prepare(const sh_connection_t *connection, sh_wait_t *wait);
void sh_connection_notice(sh_connection_t *connection, const sh_wait_t *wait);

/* The handshake is apart from the other work because it stalls the loop. */
bool sh_connection_can_handshake(const sh_connection_t *connection);
void sh_connection_handshake(sh_connection_t *connection, const sh_tls_identity_t *identity);

void sh_connection_serve(sh_connection_t *connection);

#endif
