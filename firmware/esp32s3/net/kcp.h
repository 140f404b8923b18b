/* One KCP conversation in stream mode, without a socket: datagrams and time in, datagrams out.
 *
 * Times are milliseconds that wrap, as on the wire. The congestion window is not ikcp's, which
 * collapses on a link that loses packets without being full. protocol/CARRIERS.md has its rules.
 */
#ifndef SH_NET_KCP_H
#define SH_NET_KCP_H

#include "net/buffer.h"

enum {
    SH_KCP_MTU = 1200,
    SH_KCP_HEADER_BYTES = 24,
    SH_KCP_MSS = SH_KCP_MTU - SH_KCP_HEADER_BYTES,
    SH_KCP_MAX_IN_FLIGHT = 128, /* Segments. It divides 2^32, so an index survives the wrap. */
};

/* A segment that is in flight. Its bytes are in `outgoing`, after those of the one before. */
typedef struct {
    uint16_t size;
    uint8_t sendings;
    uint8_t overtaken; /* How often a segment that was sent later has been acknowledged. */
    bool is_acknowledged;
    uint32_t sent_at;
} sh_kcp_flight_t;

/* A segment that has been received and not yet read. */
typedef struct {
    bool is_filled;
    uint16_t size;
    uint8_t data[SH_KCP_MSS];
} sh_kcp_slot_t;

typedef struct {
    uint32_t conv;

    sh_buffer_t outgoing; /* Put bytes here to send them. They stay until they are acknowledged. */
    size_t bytes_in_flight;
    uint32_t oldest_in_flight; /* This and the next are sequence numbers. */
    uint32_t next_to_send;
    uint32_t peer_window;
    size_t congestion_window; /* How many unacknowledged bytes, the oldest, may be sent. */
    bool is_congestion_window_used;
    bool has_lost;
    uint32_t round_trip; /* Smoothed; 0 before the first sample. */
    uint32_t deviation;
    uint32_t shortest_round_trip;
    uint32_t echoed_at; /* When the segment left that was acknowledged last. */
    sh_kcp_flight_t flights[SH_KCP_MAX_IN_FLIGHT];

    sh_kcp_slot_t *slots; /* A ring, in which `first_slot` is for `next_to_read`. */
    uint32_t slot_count;
    uint32_t first_slot;
    uint32_t next_to_read; /* This and the next are sequence numbers. */
    uint32_t next_expected;
    size_t read_so_far; /* Of the first slot. */
    uint32_t told_window;
    bool was_asked_for_window;
    struct {
        uint32_t number;
        uint32_t time;
    } acks[32];
    size_t ack_count;
} sh_kcp_t;

typedef void sh_kcp_output_t(void *context, sh_bytes_t datagram);

/* Starts afresh, in the memory that `outgoing` and `slots` already have. */
void sh_kcp_open(sh_kcp_t *kcp, uint32_t conv);

/* Whether a whole segment of any conversation comes first. */
bool sh_kcp_starts_with_segment(sh_bytes_t datagram);

void sh_kcp_input(sh_kcp_t *kcp, sh_bytes_t datagram, uint32_t now);

bool sh_kcp_can_read(const sh_kcp_t *kcp);
size_t sh_kcp_read(sh_kcp_t *kcp, uint8_t *buffer, size_t capacity);

/* Sends all that is due. Call it after the calls above, and after the time that it returns, which
 * is UINT32_MAX if nothing is in flight. */
uint32_t sh_kcp_flush(sh_kcp_t *kcp, uint32_t now, sh_kcp_output_t *output, void *context);

/* The little-endian numbers of the wire. */
uint32_t sh_kcp_load(const uint8_t *bytes, size_t width);
void sh_kcp_store(uint8_t *bytes, size_t width, uint32_t number);

#endif
