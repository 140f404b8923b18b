#include "net/kcp.h"

#include <string.h>

enum { PUSH = 81, ACK, ASK_WINDOW, TELL_WINDOW };

/* Where a segment's fields are. `frg`, at 5, is always 0. */
enum { CONV = 0, COMMAND = 4, WINDOW = 6, TIME = 8, NUMBER = 12, EXPECTED = 16, LENGTH = 20 };

enum {
    FIRST_TIMEOUT = 200,
    SHORTEST_TIMEOUT = 30,
    LONGEST_BACKOFF = 2000,
    LONGEST_ROUND_TRIP = 10000,
    SHORTEST_MARGIN = 15, /* A peer may hold its acknowledgements for a tick of 10 ms. */
    OVERTAKEN_MEANS_LOST = 2,
    MAX_BLIND_RESENDS = 4,
    FIRST_PEER_WINDOW = 32,
    FIRST_CONGESTION_WINDOW = 10 * SH_KCP_MSS,
    LEAST_CONGESTION_WINDOW = 4 * SH_KCP_MSS,
};

uint32_t sh_kcp_load(const uint8_t *bytes, size_t width)
{
    uint32_t number = 0;
    while (width > 0) {
        number = number << 8 | bytes[--width];
    }
    return number;
}

void sh_kcp_store(uint8_t *bytes, size_t width, uint32_t number)
{
    for (size_t i = 0; i < width; i++, number >>= 8) {
        bytes[i] = (uint8_t)number;
    }
}

static bool is_before(uint32_t a, uint32_t b)
{
    return a - b > INT32_MAX;
}

void sh_kcp_open(sh_kcp_t *kcp, uint32_t conv)
{
    sh_buffer_t outgoing = sh_buffer_over(kcp->outgoing.memory, kcp->outgoing.capacity);
    sh_kcp_slot_t *slots = kcp->slots;
    uint32_t slot_count = kcp->slot_count;
    memset(kcp, 0, sizeof *kcp);
    kcp->conv = conv;
    kcp->outgoing = outgoing;
    kcp->peer_window = FIRST_PEER_WINDOW;
    kcp->congestion_window = FIRST_CONGESTION_WINDOW;
    kcp->slots = slots;
    kcp->slot_count = kcp->told_window = slot_count;
    for (size_t i = 0; i < slot_count; i++) {
        slots[i].is_filled = false;
    }
}

/* Receiving */

static sh_kcp_slot_t *slot_for(const sh_kcp_t *kcp, uint32_t number)
{
    return &kcp->slots[(kcp->first_slot + (number - kcp->next_to_read)) % kcp->slot_count];
}

static uint32_t free_slots(const sh_kcp_t *kcp)
{
    return kcp->slot_count - (kcp->next_expected - kcp->next_to_read);
}

static void take_data(sh_kcp_t *kcp, uint32_t number, uint32_t time, sh_bytes_t data)
{
    if (number - kcp->next_expected < free_slots(kcp)) {
        sh_kcp_slot_t *slot = slot_for(kcp, number);
        slot->is_filled = true;
        slot->size = (uint16_t)data.size;
        memcpy(slot->data, data.data, data.size);
        while (free_slots(kcp) > 0 && slot_for(kcp, kcp->next_expected)->is_filled) {
            kcp->next_expected++;
        }
    } else if (!is_before(number, kcp->next_expected)) {
        return; /* Past the window. The peer sends it again. */
    }
    /* One that finds no room is covered by `next_expected`, or else costs a repeat. */
    if (kcp->ack_count < SH_COUNT(kcp->acks)) {
        kcp->acks[kcp->ack_count].number = number;
        kcp->acks[kcp->ack_count++].time = time;
    }
}

bool sh_kcp_can_read(const sh_kcp_t *kcp)
{
    return kcp->next_to_read != kcp->next_expected;
}

size_t sh_kcp_read(sh_kcp_t *kcp, uint8_t *buffer, size_t capacity)
{
    size_t total = 0;
    while (total < capacity && sh_kcp_can_read(kcp)) {
        sh_kcp_slot_t *slot = &kcp->slots[kcp->first_slot];
        size_t count = sh_at_most(slot->size - kcp->read_so_far, capacity - total);
        memcpy(buffer + total, slot->data + kcp->read_so_far, count);
        total += count;
        kcp->read_so_far += count;
        if (kcp->read_so_far == slot->size) {
            slot->is_filled = false;
            kcp->read_so_far = 0;
            kcp->first_slot = (kcp->first_slot + 1) % kcp->slot_count;
            kcp->next_to_read++;
        }
    }
    return total;
}

/* The congestion window */

/* It doubles in each round trip until the first loss, and then gains a segment in each. */
static void note_arrival(sh_kcp_t *kcp, size_t size)
{
    size_t window = kcp->congestion_window;
    if (kcp->is_congestion_window_used) {
        kcp->congestion_window += kcp->has_lost ? (size * SH_KCP_MSS + window - 1) / window : size;
    }
}

/* With no queue on the way, it was more likely noise than a full link. */
static void note_loss(sh_kcp_t *kcp, size_t size)
{
    bool is_queueing = kcp->round_trip > kcp->shortest_round_trip * 9 / 8;
    size_t step = is_queueing ? 2 * size : size / 2;
    kcp->has_lost = true;
    kcp->congestion_window -= sh_at_most(step, kcp->congestion_window - LEAST_CONGESTION_WINDOW);
}

/* Acknowledgements */

static sh_kcp_flight_t *flight_of(sh_kcp_t *kcp, uint32_t number)
{
    return &kcp->flights[number % SH_KCP_MAX_IN_FLIGHT];
}

static uint32_t in_flight(const sh_kcp_t *kcp)
{
    return kcp->next_to_send - kcp->oldest_in_flight;
}

/* As in RFC 6298. An acknowledgement echoes the time of the very sending that it answers. */
static void note_round_trip(sh_kcp_t *kcp, uint32_t elapsed)
{
    uint32_t sample = (uint32_t)sh_max(1, sh_min(elapsed, LONGEST_ROUND_TRIP));
    if (kcp->round_trip == 0) {
        kcp->round_trip = kcp->shortest_round_trip = sample;
        kcp->deviation = sample / 2;
        return;
    }
    kcp->shortest_round_trip = (uint32_t)sh_min(kcp->shortest_round_trip, sample);
    uint32_t error = sample > kcp->round_trip ? sample - kcp->round_trip : kcp->round_trip - sample;
    kcp->deviation = (3 * kcp->deviation + error) / 4;
    kcp->round_trip = (7 * kcp->round_trip + sample + 4) / 8;
}

static void take_ack(sh_kcp_t *kcp, uint32_t number, uint32_t time, uint32_t now)
{
    if (!is_before(now, time)) {
        note_round_trip(kcp, now - time);
        kcp->echoed_at = time;
    }
    if (number - kcp->oldest_in_flight >= in_flight(kcp) ||
        flight_of(kcp, number)->is_acknowledged) {
        return;
    }
    flight_of(kcp, number)->is_acknowledged = true;
    note_arrival(kcp, flight_of(kcp, number)->size);
    for (uint32_t earlier = kcp->oldest_in_flight; earlier != number; earlier++) {
        sh_kcp_flight_t *flight = flight_of(kcp, earlier);
        if (!is_before(time, flight->sent_at) && flight->overtaken < OVERTAKEN_MEANS_LOST) {
            flight->overtaken++;
        }
    }
}

/* The peer has all segments before `expected`. */
static void retire(sh_kcp_t *kcp, uint32_t expected)
{
    bool is_plausible = !is_before(kcp->next_to_send, expected);
    while (in_flight(kcp) > 0) {
        const sh_kcp_flight_t *oldest = flight_of(kcp, kcp->oldest_in_flight);
        if (!oldest->is_acknowledged) {
            if (!is_plausible || !is_before(kcp->oldest_in_flight, expected)) {
                break;
            }
            note_arrival(kcp, oldest->size);
        }
        sh_buffer_drop(&kcp->outgoing, oldest->size);
        kcp->bytes_in_flight -= oldest->size;
        kcp->oldest_in_flight++;
    }
}

bool sh_kcp_starts_with_segment(sh_bytes_t datagram)
{
    return datagram.size >= SH_KCP_HEADER_BYTES && datagram.data[COMMAND] >= PUSH &&
           datagram.data[COMMAND] <= TELL_WINDOW &&
           sh_kcp_load(datagram.data + LENGTH, 4) <=
               sh_min(datagram.size - SH_KCP_HEADER_BYTES, SH_KCP_MSS);
}

void sh_kcp_input(sh_kcp_t *kcp, sh_bytes_t datagram, uint32_t now)
{
    while (sh_kcp_starts_with_segment(datagram) &&
           sh_kcp_load(datagram.data + CONV, 4) == kcp->conv) {
        const uint8_t *header = sh_take(&datagram, SH_KCP_HEADER_BYTES).data;
        sh_bytes_t data = sh_take(&datagram, sh_kcp_load(header + LENGTH, 4));
        uint8_t command = header[COMMAND];
        uint32_t number = sh_kcp_load(header + NUMBER, 4);
        uint32_t time = sh_kcp_load(header + TIME, 4);
        if (command == PUSH) {
            take_data(kcp, number, time, data);
        } else if (command == ACK) {
            take_ack(kcp, number, time, now);
        } else if (command == ASK_WINDOW) {
            kcp->was_asked_for_window = true;
        }
        kcp->peer_window = sh_kcp_load(header + WINDOW, 2);
        retire(kcp, sh_kcp_load(header + EXPECTED, 4));
    }
}

/* Sending */

typedef struct {
    sh_kcp_t *kcp;
    sh_kcp_output_t *output;
    void *context;
    sh_buffer_t datagram;
} packer_t;

static void send_datagram(packer_t *packer)
{
    if (packer->datagram.size > 0) {
        packer->output(packer->context, sh_buffer_bytes(&packer->datagram));
        sh_buffer_clear(&packer->datagram);
    }
}

static void pack(packer_t *packer, uint8_t command, uint32_t number, uint32_t time, sh_bytes_t data)
{
    if (sh_buffer_room(&packer->datagram) < SH_KCP_HEADER_BYTES + data.size) {
        send_datagram(packer);
    }
    sh_kcp_t *kcp = packer->kcp;
    kcp->told_window = free_slots(kcp);
    uint8_t header[SH_KCP_HEADER_BYTES] = {[COMMAND] = command};
    sh_kcp_store(header + CONV, 4, kcp->conv);
    sh_kcp_store(header + WINDOW, 2, kcp->told_window);
    sh_kcp_store(header + TIME, 4, time);
    sh_kcp_store(header + NUMBER, 4, number);
    sh_kcp_store(header + EXPECTED, 4, kcp->next_expected);
    sh_kcp_store(header + LENGTH, 4, (uint32_t)data.size);
    sh_buffer_put(&packer->datagram, (sh_bytes_t){header, sizeof header});
    sh_buffer_put(&packer->datagram, data);
}

/* One segment may always fly, and so probes a window that is shut. */
static bool cut_segment(sh_kcp_t *kcp)
{
    uint64_t window = sh_max(1, sh_min(kcp->peer_window, SH_KCP_MAX_IN_FLIGHT));
    size_t size = sh_at_most(kcp->outgoing.size - kcp->bytes_in_flight, SH_KCP_MSS);
    if (size == 0 || in_flight(kcp) >= window) {
        return false;
    }
    *flight_of(kcp, kcp->next_to_send++) = (sh_kcp_flight_t){.size = (uint16_t)size};
    kcp->bytes_in_flight += size;
    return true;
}

/* Two losses in a row are bad luck. From the third, the time-out grows by half each time. */
static uint32_t timeout_of(const sh_kcp_t *kcp, const sh_kcp_flight_t *flight)
{
    uint64_t margin = sh_max(SHORTEST_MARGIN, UINT64_C(4) * kcp->deviation);
    uint64_t timeout =
        kcp->round_trip > 0 ? sh_max(SHORTEST_TIMEOUT, kcp->round_trip + margin) : FIRST_TIMEOUT;
    for (unsigned i = 2; i < flight->sendings && timeout < LONGEST_BACKOFF; i++) {
        timeout = sh_min(timeout + timeout / 2, LONGEST_BACKOFF);
    }
    return (uint32_t)timeout;
}

/* Until a later segment has arrived, this one may only be queued on a slow link. Sending a whole
 * window of those again would fill that link with copies, so only the oldest few time out. */
static bool may_time_out(const sh_kcp_t *kcp, const sh_kcp_flight_t *flight, size_t older_ones)
{
    return older_ones < MAX_BLIND_RESENDS || flight->overtaken > 0 ||
           (kcp->round_trip > 0 && is_before(flight->sent_at, kcp->echoed_at));
}

static uint32_t pack_flights(packer_t *packer, uint32_t now)
{
    sh_kcp_t *kcp = packer->kcp;
    sh_bytes_t bytes = sh_buffer_bytes(&kcp->outgoing);
    uint32_t pause = UINT32_MAX;
    size_t older_ones = 0;
    size_t older_bytes = 0;
    for (uint32_t number = kcp->oldest_in_flight;
         older_bytes < kcp->congestion_window && (number != kcp->next_to_send || cut_segment(kcp));
         number++) {
        sh_kcp_flight_t *flight = flight_of(kcp, number);
        sh_bytes_t data = sh_take(&bytes, flight->size);
        if (flight->is_acknowledged) {
            continue;
        }
        older_bytes += flight->size;
        bool is_timed = may_time_out(kcp, flight, older_ones++);
        if (flight->sendings == 0 || flight->overtaken >= OVERTAKEN_MEANS_LOST ||
            (is_timed && now - flight->sent_at >= timeout_of(kcp, flight))) {
            if (flight->sendings > 0) {
                note_loss(kcp, flight->size);
            }
            pack(packer, PUSH, number, now, data);
            flight->sent_at = now;
            flight->overtaken = 0;
            flight->sendings = (uint8_t)sh_min(flight->sendings + 1U, UINT8_MAX);
        }
        if (is_timed) {
            pause = (uint32_t)sh_min(pause, timeout_of(kcp, flight) - (now - flight->sent_at));
        }
    }
    kcp->is_congestion_window_used = 2 * older_bytes >= kcp->congestion_window;
    return pause;
}

uint32_t sh_kcp_flush(sh_kcp_t *kcp, uint32_t now, sh_kcp_output_t *output, void *context)
{
    uint8_t memory[SH_KCP_MTU];
    packer_t packer = {kcp, output, context, sh_buffer_over(memory, sizeof memory)};
    for (size_t i = 0; i < kcp->ack_count; i++) {
        pack(&packer, ACK, kcp->acks[i].number, kcp->acks[i].time, (sh_bytes_t){0});
    }
    kcp->ack_count = 0;
    uint32_t pause = pack_flights(&packer, now);
    if (kcp->was_asked_for_window || free_slots(kcp) > 2 * kcp->told_window) {
        kcp->was_asked_for_window = false;
        pack(&packer, TELL_WINDOW, 0, now, (sh_bytes_t){0});
    }
    send_datagram(&packer);
    return pause;
}
