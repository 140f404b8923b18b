#define _POSIX_C_SOURCE 200809L

#include "net/listener.h"

#include <errno.h>
#include <unistd.h>

#include "net/sockets.h"
#include "net/ws_channel.h"

/* Out of descriptors, the listener stays readable, and the loop would spin. */
#define PAUSE_AFTER_FAILED_ACCEPT (100 * SH_MILLISECOND)

typedef struct {
    sh_carrier_t carrier;
    sh_server_t *server;
    int socket;
    uint64_t accept_after;
    sh_channel_t *accepted;
    sh_ws_channel_t *websockets; /* Each on top of the accepted channel with its index. */
    size_t websocket_count;
} listener_t;

static void prepare(sh_carrier_t *carrier, sh_wait_t *wait)
{
    const listener_t *listener = (listener_t *)carrier;
    if (sh_server_now(listener->server) >= listener->accept_after) {
        sh_wait_for_read(wait, listener->socket);
    } else {
        sh_wait_until(wait, listener->accept_after);
    }
    for (size_t i = 0; i < listener->websocket_count; i++) {
        if (listener->websockets[i].out.size > 0) {
            sh_wait_for_write(wait, listener->accepted[i].socket);
        }
    }
}

static void accept_one(listener_t *listener)
{
    sh_address_t peer;
    int fd = sh_socket_accept(listener->socket, &peer);
    if (fd < 0) {
        if (!sh_errno_is_transient() && errno != ECONNABORTED) {
            listener->accept_after = sh_server_now(listener->server) + PAUSE_AFTER_FAILED_ACCEPT;
        }
        return;
    }
    size_t index;
    if (!sh_server_make_room(listener->server, sh_address_origin(&peer), &index)) {
        close(fd);
        return;
    }
    sh_channel_t *channel = &listener->accepted[index];
    *channel = sh_socket_channel(fd);
    if (listener->websockets) {
        channel = sh_ws_channel_open(&listener->websockets[index], channel);
    }
    sh_server_admit(listener->server, index, channel);
}

static void end_turn(sh_carrier_t *carrier, const sh_wait_t *wait)
{
    listener_t *listener = (listener_t *)carrier;
    for (size_t i = 0; i < listener->websocket_count; i++) {
        if (listener->websockets[i].out.size > 0) {
            sh_ws_channel_flush(&listener->websockets[i]);
        }
    }
    if (sh_wait_is_readable(wait, listener->socket)) {
        accept_one(listener);
    }
}

void sh_listener_start(sh_server_t *server, int socket, bool is_websocket)
{
    listener_t *listener = server->allocate(1, sizeof *listener);
    listener->carrier = (sh_carrier_t){.prepare = prepare, .end_turn = end_turn};
    listener->server = server;
    listener->socket = socket;
    listener->accepted = server->allocate(server->connection_count, sizeof *listener->accepted);
    if (is_websocket) {
        listener->websocket_count = server->connection_count;
        listener->websockets = server->allocate(server->connection_count, sizeof(sh_ws_channel_t));
    }
    server->carrier = &listener->carrier;
}
