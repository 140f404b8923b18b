#define _POSIX_C_SOURCE 200809L

#include "net/kcp_listener.h"

#include <string.h>

#include <psa/crypto.h>

#include "net/datagrams.h"
#include "net/kcp.h"

#define COOKIE_PERIOD (10 * SH_SECOND)

typedef enum { KNOCK = 1, COOKIE, OPEN, ACCEPT, CLOSE } kind_t;

/* A control message. */
enum { AT_CONV = 4, AT_VERSION = 8, AT_KIND = 9, AT_COOKIE = 10, CONTROL_BYTES = 24 };
enum { VERSION = 1, COOKIE_BYTES = CONTROL_BYTES - AT_COOKIE };

enum { DATAGRAMS_PER_TURN = 64 };

/* Who a datagram is from, and where its answers go. */
typedef struct {
    sh_sender_t sender;
    uint32_t conv;
} peer_t;

typedef struct {
    sh_channel_t channel;
    bool is_open; /* After the end, it may still hold bytes to read. */
    bool is_finishing;
    peer_t peer;
    uint64_t flush_at;
    sh_kcp_t kcp;
} conversation_t;

typedef struct {
    sh_carrier_t carrier;
    sh_server_t *server;
    int socket;
    uint64_t secret[2];
    conversation_t *conversations;
    uint8_t datagram[SH_KCP_MTU + 1];
} listener_t;

static void send_datagram(void *context, sh_bytes_t datagram)
{
    sh_datagram_answer(&((peer_t *)context)->sender, datagram);
}

static void send_control(peer_t *peer, kind_t kind, const uint8_t *cookie)
{
    uint8_t message[CONTROL_BYTES] = {[AT_VERSION] = VERSION, [AT_KIND] = (uint8_t)kind};
    sh_kcp_store(message + AT_CONV, 4, peer->conv);
    if (cookie) {
        memcpy(message + AT_COOKIE, cookie, COOKIE_BYTES);
    }
    send_datagram(peer, (sh_bytes_t){message, sizeof message});
}

/* A conversation as a channel */

static bool has_ended(const conversation_t *conversation)
{
    return !conversation->is_open ||
           (conversation->is_finishing && conversation->kcp.outgoing.size == 0);
}

static bool can_send(const sh_channel_t *channel)
{
    const conversation_t *conversation = (const conversation_t *)channel;
    return !conversation->is_open || sh_buffer_room(&conversation->kcp.outgoing) > 0;
}

static ptrdiff_t send_bytes(sh_channel_t *channel, sh_bytes_t bytes)
{
    conversation_t *conversation = (conversation_t *)channel;
    return conversation->is_open ? (ptrdiff_t)sh_buffer_put(&conversation->kcp.outgoing, bytes)
                                 : SH_CHANNEL_ENDED;
}

static bool can_receive(const sh_channel_t *channel)
{
    const conversation_t *conversation = (const conversation_t *)channel;
    return has_ended(conversation) || sh_kcp_can_read(&conversation->kcp);
}

static ptrdiff_t receive_bytes(sh_channel_t *channel, uint8_t *buffer, size_t capacity)
{
    conversation_t *conversation = (conversation_t *)channel;
    size_t count = sh_kcp_read(&conversation->kcp, buffer, capacity);
    return count == 0 && has_ended(conversation) ? SH_CHANNEL_ENDED : (ptrdiff_t)count;
}

static void finish(sh_channel_t *channel)
{
    ((conversation_t *)channel)->is_finishing = true;
}

static void close_channel(sh_channel_t *channel, bool discards)
{
    (void)discards;
    conversation_t *conversation = (conversation_t *)channel;
    if (conversation->is_open) {
        conversation->is_open = false;
        send_control(&conversation->peer, CLOSE, NULL);
    }
}

static const sh_channel_calls_t calls = {
    .send = send_bytes,
    .receive = receive_bytes,
    .finish = finish,
    .close = close_channel,
    .can_send = can_send,
    .can_receive = can_receive,
};

/* The handshake */

/* The hash is cut short and its input has one length, so it needs no HMAC against extension. */
static bool make_cookie(const listener_t *listener, const peer_t *peer, uint64_t period,
                        uint8_t cookie[SH_DIGEST_BYTES])
{
    const uint64_t numbers[] = {listener->secret[0], listener->secret[1], period, peer->conv};
    uint8_t input[sizeof numbers + sizeof peer->sender.address.storage] = {0};
    memcpy(input, numbers, sizeof numbers);
    memcpy(input + sizeof numbers, &peer->sender.address.storage, peer->sender.address.size);
    size_t size;
    return psa_hash_compute(PSA_ALG_SHA_256, input, sizeof input, cookie, SH_DIGEST_BYTES, &size) ==
           PSA_SUCCESS;
}

static bool is_cookie_of(const listener_t *listener, const peer_t *peer, uint64_t period,
                         const uint8_t *cookie)
{
    uint8_t right[SH_DIGEST_BYTES];
    if (!make_cookie(listener, peer, period, right)) {
        return false;
    }
    unsigned difference = 0;
    for (size_t i = 0; i < COOKIE_BYTES; i++) {
        difference |= (unsigned)(right[i] ^ cookie[i]);
    }
    return difference == 0;
}

static conversation_t *find(const listener_t *listener, const peer_t *peer)
{
    for (size_t i = 0; i < listener->server->connection_count; i++) {
        conversation_t *conversation = &listener->conversations[i];
        const peer_t *known = &conversation->peer;
        if (conversation->is_open && known->conv == peer->conv &&
            known->sender.address.size == peer->sender.address.size &&
            memcmp(&known->sender.address.storage, &peer->sender.address.storage,
                   peer->sender.address.size) == 0) {
            return conversation;
        }
    }
    return NULL;
}

static bool open_conversation(listener_t *listener, const peer_t *peer)
{
    size_t index;
    if (!sh_server_make_room(listener->server, sh_address_origin(&peer->sender.address), &index)) {
        return false;
    }
    conversation_t *conversation = &listener->conversations[index];
    conversation->channel = (sh_channel_t){&calls, -1};
    conversation->is_open = true;
    conversation->is_finishing = false;
    conversation->peer = *peer;
    sh_kcp_open(&conversation->kcp, peer->conv);
    sh_server_admit(listener->server, index, &conversation->channel);
    return true;
}

static void take_control(listener_t *listener, peer_t *peer, const uint8_t *message)
{
    conversation_t *conversation = find(listener, peer);
    uint64_t period = sh_server_now(listener->server) / COOKIE_PERIOD;
    uint8_t kind = message[AT_KIND];
    uint8_t cookie[SH_DIGEST_BYTES];
    if (kind == CLOSE && conversation) {
        conversation->is_open = false;
    } else if (kind == OPEN && (is_cookie_of(listener, peer, period, message + AT_COOKIE) ||
                                is_cookie_of(listener, peer, period - 1, message + AT_COOKIE))) {
        send_control(peer, conversation || open_conversation(listener, peer) ? ACCEPT : CLOSE,
                     NULL);
    } else if ((kind == KNOCK || kind == OPEN) && make_cookie(listener, peer, period, cookie)) {
        send_control(peer, COOKIE, cookie);
    }
}

/* The carrier */

static uint32_t milliseconds(const listener_t *listener)
{
    return (uint32_t)(sh_server_now(listener->server) / SH_MILLISECOND);
}

static void take_datagram(listener_t *listener, peer_t *peer, sh_bytes_t datagram)
{
    if (datagram.size < CONTROL_BYTES || datagram.size > SH_KCP_MTU) {
        return;
    }
    peer->conv = sh_kcp_load(datagram.data, 4);
    if (peer->conv == 0) {
        peer->conv = sh_kcp_load(datagram.data + AT_CONV, 4);
        if (peer->conv != 0 && datagram.size == CONTROL_BYTES &&
            datagram.data[AT_VERSION] == VERSION) {
            take_control(listener, peer, datagram.data);
        }
        return;
    }
    conversation_t *conversation = find(listener, peer);
    if (conversation) {
        sh_kcp_input(&conversation->kcp, datagram, milliseconds(listener));
    } else if (sh_kcp_starts_with_segment(datagram)) {
        send_control(peer, CLOSE, NULL);
    }
}

static void prepare(sh_carrier_t *carrier, sh_wait_t *wait)
{
    const listener_t *listener = (listener_t *)carrier;
    sh_wait_for_read(wait, listener->socket);
    for (size_t i = 0; i < listener->server->connection_count; i++) {
        if (listener->conversations[i].is_open) {
            sh_wait_until(wait, listener->conversations[i].flush_at);
        }
    }
}

static void begin_turn(sh_carrier_t *carrier, const sh_wait_t *wait)
{
    listener_t *listener = (listener_t *)carrier;
    for (int i = 0; i < DATAGRAMS_PER_TURN && sh_wait_is_readable(wait, listener->socket); i++) {
        peer_t peer = {.sender.socket = listener->socket};
        ptrdiff_t size =
            sh_datagram_receive(&peer.sender, listener->datagram, sizeof listener->datagram);
        if (size < 0) {
            return;
        }
        take_datagram(listener, &peer, (sh_bytes_t){listener->datagram, (size_t)size});
    }
}

static void end_turn(sh_carrier_t *carrier, const sh_wait_t *wait)
{
    (void)wait;
    listener_t *listener = (listener_t *)carrier;
    for (size_t i = 0; i < listener->server->connection_count; i++) {
        conversation_t *conversation = &listener->conversations[i];
        if (conversation->is_open) {
            uint32_t pause = sh_kcp_flush(&conversation->kcp, milliseconds(listener), send_datagram,
                                          &conversation->peer);
            conversation->flush_at = sh_server_now(listener->server) + pause * SH_MILLISECOND;
        }
    }
}

void sh_kcp_listener_start(sh_server_t *server, int socket, size_t window)
{
    listener_t *listener = server->allocate(1, sizeof *listener);
    listener->carrier = (sh_carrier_t){prepare, begin_turn, end_turn, NULL};
    listener->server = server;
    listener->socket = socket;
    sh_datagrams_init(socket);
    for (size_t i = 0; i < SH_COUNT(listener->secret); i++) {
        listener->secret[i] = sh_tls_random_id();
    }
    listener->conversations = server->allocate(server->connection_count, sizeof(conversation_t));
    for (size_t i = 0; i < server->connection_count; i++) {
        sh_kcp_t *kcp = &listener->conversations[i].kcp;
        kcp->outgoing = sh_buffer_over(server->allocate(window, 1), window);
        kcp->slot_count = (uint32_t)(window / sizeof *kcp->slots);
        kcp->slots = server->allocate(kcp->slot_count, sizeof *kcp->slots);
    }
    server->carrier = &listener->carrier;
}
