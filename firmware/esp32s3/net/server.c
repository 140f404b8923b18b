#include "net/server.h"

/* Endless line steps must not keep a hub from passing HELLO in time. */
#define LONGEST_HANDSHAKE_DELAY (2 * SH_SECOND)

void sh_server_close(sh_server_t *server)
{
    for (size_t i = 0; i < server->connection_count; i++) {
        sh_connection_close(&server->connections[i]);
    }
    if (server->carrier->close) {
        server->carrier->close(server->carrier);
    }
}

typedef enum { FREE, SILENT, ENDING, UNPROVEN, TRUSTED } worth_t;

static worth_t worth(const sh_connection_t *connection)
{
    if (connection->state == SH_CONNECTION_UNUSED) {
        return FREE;
    }
    if (connection->state == SH_CONNECTION_SILENT && !sh_connection_can_handshake(connection)) {
        return SILENT;
    }
    if (!sh_session_is_open(&connection->session)) {
        return ENDING;
    }
    return connection->session.state == SH_SESSION_NEW ? UNPROVEN : TRUSTED;
}

/* How many connections from there have yet to pass HELLO, counting the newcomer's. */
static size_t crowd(const sh_server_t *server, uint64_t origin, uint64_t newcomer)
{
    size_t count = origin == newcomer;
    for (size_t i = 0; i < server->connection_count; i++) {
        const sh_connection_t *each = &server->connections[i];
        count += each->origin == origin && worth(each) != FREE && worth(each) != TRUSTED;
    }
    return count;
}

/* A stranger who keeps calling pushes out its own connections, and not a hub's slow handshake. */
static bool goes_first(const sh_server_t *server, const sh_connection_t *one,
                       const sh_connection_t *other, uint64_t newcomer)
{
    if (worth(one) != worth(other)) {
        return worth(one) < worth(other);
    }
    size_t ones = crowd(server, one->origin, newcomer);
    size_t others = crowd(server, other->origin, newcomer);
    return ones != others ? ones > others : one->accepted_at < other->accepted_at;
}

bool sh_server_make_room(sh_server_t *server, uint64_t origin, size_t *index)
{
    sh_connection_t *least = server->connections;
    for (size_t i = 1; i < server->connection_count; i++) {
        if (goes_first(server, &server->connections[i], least, origin)) {
            least = &server->connections[i];
        }
    }
    if (worth(least) == TRUSTED) {
        return false;
    }
    sh_connection_abort(least);
    least->origin = origin;
    *index = (size_t)(least - server->connections);
    return true;
}

void sh_server_admit(sh_server_t *server, size_t index, sh_channel_t *channel)
{
    sh_connection_open(&server->connections[index], channel, server->bridge);
}

/* A handshake waits while it could make a control line move late, as in a board's reset. */
uint64_t sh_server_stall_due(const sh_server_t *server, uint64_t since)
{
    bool edge_is_near =
        sh_bridge_next_edge(server->bridge) < sh_server_now(server) + server->handshake_stall;
    return edge_is_near ? since + LONGEST_HANDSHAKE_DELAY : 0;
}

static uint64_t handshake_due(const sh_server_t *server, const sh_connection_t *connection)
{
    return sh_connection_can_handshake(connection)
               ? sh_server_stall_due(server, connection->accepted_at)
               : SH_NEVER;
}

/* One step a turn, by rotation, so that capture and the hubs go on between any two. */
static void step_one_handshake(sh_server_t *server)
{
    for (size_t i = 1; i <= server->connection_count; i++) {
        size_t index = (server->last_handshake + i) % server->connection_count;
        sh_connection_t *connection = &server->connections[index];
        uint64_t due = handshake_due(server, connection);
        if (due != SH_NEVER && due <= sh_server_now(server)) {
            server->last_handshake = index;
            sh_connection_handshake(connection, server->identity);
            return;
        }
    }
}

static void prepare(const sh_server_t *server, sh_wait_t *wait)
{
    server->carrier->prepare(server->carrier, wait);
    sh_wait_until(wait, sh_bridge_due(server->bridge));
    for (size_t i = 0; i < server->connection_count; i++) {
        sh_connection_prepare(&server->connections[i], wait);
        sh_wait_until(wait, handshake_due(server, &server->connections[i]));
    }
}

void sh_server_turn(sh_server_t *server, sh_wait_t *wait)
{
    prepare(server, wait);
    sh_wait_sleep(wait, sh_server_now(server));
    sh_bridge_poll(server->bridge);
    if (server->carrier->begin_turn) {
        server->carrier->begin_turn(server->carrier, wait);
    }
    for (size_t i = 0; i < server->connection_count; i++) {
        sh_connection_notice(&server->connections[i], wait);
        sh_connection_serve(&server->connections[i]);
    }
    step_one_handshake(server);
    server->carrier->end_turn(server->carrier, wait);
}
