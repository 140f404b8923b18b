#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE

#include "net/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/select.h>
#include <unistd.h>

#ifndef MSG_NOSIGNAL
#define MSG_NOSIGNAL 0 /* Where it is missing, the port ignores SIGPIPE. */
#endif

enum { BACKLOG = 64 };

bool sh_errno_is_transient(void)
{
    return errno == EAGAIN || errno == EINTR; /* EWOULDBLOCK is EAGAIN on every platform here. */
}

uint64_t sh_address_origin(const sh_address_t *address)
{
#ifndef ESP_PLATFORM /* A board has no IPv6. */
    if (address->storage.ss_family == AF_INET6) {
        const struct in6_addr *v6 = &((const struct sockaddr_in6 *)&address->storage)->sin6_addr;
        uint64_t half;
        memcpy(&half, &v6->s6_addr[IN6_IS_ADDR_V4MAPPED(v6) ? sizeof half : 0], sizeof half);
        return half;
    }
#endif
    return ((const struct sockaddr_in *)&address->storage)->sin_addr.s_addr;
}

static bool make_waitable(int fd)
{
    if (fd >= FD_SETSIZE) {
        errno = EMFILE;
        return false;
    }
    return fd >= 0 && fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}

static bool turn_on(int fd, int level, int option)
{
    const int on = 1;
    return setsockopt(fd, level, option, &on, sizeof on) == 0;
}

static int keep_if(bool is_ready, int fd)
{
    if (!is_ready && fd >= 0) {
        int cause = errno;
        close(fd);
        errno = cause;
    }
    return is_ready ? fd : -1;
}

int sh_socket_listen(const struct sockaddr *address, socklen_t size, int type)
{
    int fd = socket(address->sa_family, type, 0);
    if (type == SOCK_DGRAM) { /* There, SO_REUSEADDR would let two bridges share a port. */
        return keep_if(make_waitable(fd) && bind(fd, address, size) == 0, fd);
    }
    return keep_if(make_waitable(fd) && turn_on(fd, SOL_SOCKET, SO_REUSEADDR) &&
                       bind(fd, address, size) == 0 && listen(fd, BACKLOG) == 0,
                   fd);
}

int sh_socket_accept(int listener, sh_address_t *peer)
{
    peer->size = sizeof peer->storage;
    int fd = accept(listener, (struct sockaddr *)&peer->storage, &peer->size);
    return keep_if(make_waitable(fd) && turn_on(fd, IPPROTO_TCP, TCP_NODELAY), fd);
}

/* Streams share a dialled socket. Left alone, Linux and macOS queue so much of one stream's backlog
 * that on a slow link the others time out behind it. lwIP has no such option, and a small queue. */
static void keep_queue_short(int fd)
{
#ifdef TCP_NOTSENT_LOWAT
    const int bytes = 4096;
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &bytes, sizeof bytes);
#else
    (void)fd;
#endif
}

int sh_socket_connect(const sh_address_t *address)
{
    const struct sockaddr *peer = (const struct sockaddr *)&address->storage;
    int fd = socket(peer->sa_family, SOCK_STREAM, 0);
    keep_queue_short(fd);
    return keep_if(make_waitable(fd) && turn_on(fd, IPPROTO_TCP, TCP_NODELAY) &&
                       (connect(fd, peer, address->size) == 0 || errno == EINPROGRESS),
                   fd);
}

int sh_socket_error(int fd)
{
    int error = 0;
    socklen_t size = sizeof error;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

static ptrdiff_t outcome(ssize_t count)
{
    if (count > 0) {
        return count;
    }
    return count < 0 && sh_errno_is_transient() ? 0 : SH_CHANNEL_ENDED;
}

static ptrdiff_t send_bytes(sh_channel_t *channel, sh_bytes_t bytes)
{
    return outcome(send(channel->socket, bytes.data, bytes.size, MSG_NOSIGNAL));
}

static ptrdiff_t receive_bytes(sh_channel_t *channel, uint8_t *buffer, size_t capacity)
{
    return outcome(recv(channel->socket, buffer, capacity, 0));
}

static void finish(sh_channel_t *channel)
{
    shutdown(channel->socket, SHUT_WR);
}

static void close_socket(sh_channel_t *channel, bool discards)
{
    const struct linger discard = {.l_onoff = 1, .l_linger = 0};
    if (discards) {
        (void)setsockopt(channel->socket, SOL_SOCKET, SO_LINGER, &discard, sizeof discard);
    }
    close(channel->socket);
    channel->socket = -1;
}

sh_channel_t sh_socket_channel(int fd)
{
    static const sh_channel_calls_t calls = {
        .send = send_bytes, .receive = receive_bytes, .finish = finish, .close = close_socket};
    return (sh_channel_t){&calls, fd};
}

bool sh_channel_fill(sh_channel_t *channel, sh_buffer_t *buffer)
{
    size_t room = sh_buffer_room(buffer);
    ptrdiff_t count = room > 0 ? channel->calls->receive(channel, sh_buffer_end(buffer), room) : 0;
    buffer->size += count > 0 ? (size_t)count : 0;
    return count != SH_CHANNEL_ENDED;
}

bool sh_channel_drain(sh_channel_t *channel, sh_buffer_t *buffer)
{
    ptrdiff_t count = buffer->size > 0 ? channel->calls->send(channel, sh_buffer_bytes(buffer)) : 0;
    sh_buffer_drop(buffer, count > 0 ? (size_t)count : 0);
    return count != SH_CHANNEL_ENDED;
}
