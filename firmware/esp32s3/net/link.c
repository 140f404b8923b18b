#include "net/link.h"

#include <string.h>

typedef enum { OPEN = 1, DATA, CLOSE } kind_t;

enum {
    FIRST_LIMIT = 4096,
    ROOM_FOR_EMPTY_MESSAGE = SH_LINK_HEADER_BYTES + SH_LINK_MAX_WRAPPING_BYTES,
    ROOM_KEPT_FROM_DATA = 1024, /* For a message's own header, and for limits, closes and pings. */
    ROOM_FOR_DATA = 2 * ROOM_KEPT_FROM_DATA,
};

typedef struct {
    uint8_t kind;
    uint64_t stream;
    uint64_t offset;
    uint64_t limit;
    sh_bytes_t data;
} message_t;

static bool post(sh_link_t *link, const sh_route_t *route, message_t message)
{
    if (sh_buffer_room(&link->out) < ROOM_FOR_EMPTY_MESSAGE + message.data.size) {
        return false;
    }
    uint8_t header[SH_LINK_HEADER_BYTES] = {message.kind};
    sh_store_big_endian(header + 1, 8, message.stream);
    sh_store_big_endian(header + 9, 8, message.offset);
    sh_store_big_endian(header + 17, 8, message.limit);
    link->protocol->post(link, route, (sh_bytes_t){header, sizeof header}, message.data);
    return true;
}

static uint64_t limit_of(const sh_link_stream_t *stream)
{
    return stream->received + sh_buffer_room(&stream->inbox);
}

static void post_on(sh_link_stream_t *stream, kind_t kind, sh_bytes_t data)
{
    message_t message = {(uint8_t)kind, stream->id, stream->sent, limit_of(stream), data};
    if (post(stream->link, &stream->route, message)) {
        stream->sent += data.size;
        stream->told_limit = message.limit;
    }
}

static void end(sh_link_stream_t *stream)
{
    stream->is_open = false;
    stream->place = 0;
}

/* If there is no room for CLOSE, the hub's next message gets one. */
static void finish(sh_channel_t *channel)
{
    sh_link_stream_t *stream = (sh_link_stream_t *)channel;
    if (stream->is_open) {
        post_on(stream, CLOSE, (sh_bytes_t){0});
        end(stream);
    }
}

static void close_channel(sh_channel_t *channel, bool discards)
{
    (void)discards;
    finish(channel);
}

/* Streams take turns on a full link, or one with a backlog would starve the others' replies. */
static bool is_next(const sh_link_stream_t *stream)
{
    const sh_link_t *link = stream->link;
    for (size_t i = 0; i < link->server->connection_count; i++) {
        uint64_t place = link->streams[i].place;
        if (place != 0 && (stream->place == 0 || place < stream->place)) {
            return false;
        }
    }
    return true;
}

static bool can_send(const sh_channel_t *channel)
{
    const sh_link_stream_t *stream = (const sh_link_stream_t *)channel;
    return !stream->is_open || (stream->sent < stream->peer_limit && is_next(stream) &&
                                sh_buffer_room(&stream->link->out) >= ROOM_FOR_DATA);
}

static ptrdiff_t send_bytes(sh_channel_t *channel, sh_bytes_t bytes)
{
    sh_link_stream_t *stream = (sh_link_stream_t *)channel;
    if (!stream->is_open) {
        return SH_CHANNEL_ENDED;
    }
    if (!can_send(channel)) {
        if (stream->place == 0 && stream->sent < stream->peer_limit) {
            stream->place = ++stream->link->last_place;
        }
        return 0;
    }
    stream->place = 0;
    size_t room = sh_buffer_room(&stream->link->out) - ROOM_KEPT_FROM_DATA;
    bytes.size = sh_at_most(sh_min(stream->peer_limit - stream->sent, room),
                            sh_at_most(bytes.size, SH_LINK_MAX_DATA_BYTES));
    post_on(stream, DATA, bytes);
    return (ptrdiff_t)bytes.size;
}

static bool can_receive(const sh_channel_t *channel)
{
    const sh_link_stream_t *stream = (const sh_link_stream_t *)channel;
    return !stream->is_open || stream->inbox.size > 0;
}

static ptrdiff_t receive_bytes(sh_channel_t *channel, uint8_t *buffer, size_t capacity)
{
    sh_link_stream_t *stream = (sh_link_stream_t *)channel;
    size_t count = sh_buffer_get(&stream->inbox, buffer, capacity);
    return count > 0 || stream->is_open ? (ptrdiff_t)count : SH_CHANNEL_ENDED;
}

static const sh_channel_calls_t calls = {
    .send = send_bytes,
    .receive = receive_bytes,
    .finish = finish,
    .close = close_channel,
    .can_send = can_send,
    .can_receive = can_receive,
};

static sh_link_stream_t *find(sh_link_t *link, const sh_route_t *route, uint64_t id)
{
    for (size_t i = 0; i < link->server->connection_count; i++) {
        sh_link_stream_t *stream = &link->streams[i];
        if (stream->is_open && stream->id == id &&
            memcmp(stream->route.digits, route->digits, sizeof route->digits) == 0) {
            return stream;
        }
    }
    return NULL;
}

static sh_link_stream_t *open_stream(sh_link_t *link, const sh_route_t *route, uint64_t id)
{
    size_t index;
    if (!sh_server_make_room(link->server, 0, &index)) {
        return NULL;
    }
    sh_link_stream_t *stream = &link->streams[index];
    *stream = (sh_link_stream_t){
        .channel = {&calls, -1},
        .link = link,
        .is_open = true,
        .route = *route,
        .id = id,
        .told_limit = FIRST_LIMIT,
        .inbox = sh_buffer_over(stream->inbox.memory, stream->inbox.capacity),
    };
    sh_server_admit(link->server, index, &stream->channel);
    return stream;
}

static void take(sh_link_stream_t *stream, const message_t *message)
{
    stream->peer_limit = sh_max(stream->peer_limit, message->limit);
    size_t size = message->data.size;
    if (message->offset == stream->received && size <= sh_buffer_room(&stream->inbox)) {
        stream->received += sh_buffer_put(&stream->inbox, message->data);
    } else if (message->offset > stream->received || size > stream->received - message->offset) {
        finish(&stream->channel);
    }
}

void sh_link_deliver(sh_link_t *link, const sh_route_t *route, sh_bytes_t bytes)
{
    if (bytes.size < SH_LINK_HEADER_BYTES || bytes.size > SH_LINK_MAX_MESSAGE_BYTES) {
        return;
    }
    const uint8_t *header = sh_take(&bytes, SH_LINK_HEADER_BYTES).data;
    message_t message = {header[0], sh_load_big_endian(header + 1, 8),
                         sh_load_big_endian(header + 9, 8), sh_load_big_endian(header + 17, 8),
                         bytes};
    sh_link_stream_t *stream = find(link, route, message.stream);
    if (message.kind == CLOSE && stream) {
        end(stream);
    } else if (message.kind == OPEN || message.kind == DATA) {
        if (!stream && message.kind == OPEN) {
            stream = open_stream(link, route, message.stream);
        }
        if (stream) {
            take(stream, &message);
        } else {
            post(link, route, (message_t){.kind = CLOSE, .stream = message.stream});
        }
    }
}

void sh_link_raise_limits(sh_link_t *link)
{
    for (size_t i = 0; i < link->server->connection_count; i++) {
        sh_link_stream_t *stream = &link->streams[i];
        if (stream->is_open &&
            limit_of(stream) >= stream->told_limit + stream->inbox.capacity / 4) {
            post_on(stream, DATA, (sh_bytes_t){0});
        }
    }
}

void sh_link_ping(sh_link_t *link)
{
    if (sh_buffer_room(&link->out) >= SH_LINK_MAX_WRAPPING_BYTES) {
        link->protocol->ping(link);
    }
}

void sh_link_reset(sh_link_t *link)
{
    for (size_t i = 0; i < link->server->connection_count; i++) {
        end(&link->streams[i]);
    }
    link->is_up = false;
    link->in = sh_buffer_over(link->in_memory, sizeof link->in_memory);
    link->out = sh_buffer_over(link->out_memory, sizeof link->out_memory);
}

void sh_link_init(sh_link_t *link, const sh_link_protocol_t *protocol, sh_server_t *server,
                  size_t window)
{
    link->protocol = protocol;
    link->server = server;
    link->streams = server->allocate(server->connection_count, sizeof *link->streams);
    for (size_t i = 0; i < server->connection_count; i++) {
        link->streams[i].inbox = sh_buffer_over(server->allocate(window, 1), window);
    }
    sh_link_reset(link);
}
