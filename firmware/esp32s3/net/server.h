/* The bridge's loop: runs a carrier, its connections and the core on one task.
 *
 * A port's task is: put its own descriptors and deadlines into an sh_wait_t, call
 * sh_server_turn(), see which of them were ready, and repeat.
 */
#ifndef SH_NET_SERVER_H
#define SH_NET_SERVER_H

#include "core/loop.h"
#include "net/connection.h"

/* The first member of each kind of carrier. It has one channel for each connection. */
typedef struct sh_carrier sh_carrier_t;
struct sh_carrier {
    void (*prepare)(sh_carrier_t *carrier, sh_wait_t *wait);
    void (*begin_turn)(sh_carrier_t *carrier, const sh_wait_t *wait); /* May be NULL. */
    void (*end_turn)(sh_carrier_t *carrier, const sh_wait_t *wait);
    void (*close)(sh_carrier_t *carrier); /* May be NULL. */
};

/* The port fills in the first six fields, zeroes the others and the connections, and then starts
 * a carrier with net/carriers.h. */
typedef struct {
    sh_bridge_t *bridge;
    const sh_tls_identity_t *identity;
    sh_connection_t *connections;
    size_t connection_count;  /* More than one for each UART, or a dead link locks its hub out. */
    uint64_t handshake_stall; /* How long one call to sh_tls_handshake() may compute. */
    void *(*allocate)(size_t count, size_t size); /* Zeroed, at start-up only. It cannot fail. */

    sh_carrier_t *carrier;
    size_t last_handshake;
} sh_server_t;

/* Sleeps until the server, the core or `wait` has something to do, then does a fair share. */
void sh_server_turn(sh_server_t *server, sh_wait_t *wait);

void sh_server_close(sh_server_t *server);

/* The rest is for carriers. */

static inline uint64_t sh_server_now(const sh_server_t *server)
{
    return server->bridge->port->now();
}

/* Finds an unused connection for a peer, closing one if it must. Returns false if all have passed
 * HELLO. `origin` tells one computer from another, and is 0 where the carrier cannot. */
bool sh_server_make_room(sh_server_t *server, uint64_t origin, size_t *index);
void sh_server_admit(sh_server_t *server, size_t index, sh_channel_t *channel);

/* When a handshake that has been wanted since then may stall the loop. */
uint64_t sh_server_stall_due(const sh_server_t *server, uint64_t since);

#endif
