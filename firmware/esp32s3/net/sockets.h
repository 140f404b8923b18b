/* Non-blocking sockets, and a TCP socket as a channel. */
#ifndef SH_NET_SOCKETS_H
#define SH_NET_SOCKETS_H

#include <sys/socket.h>

#include "net/buffer.h"
#include "net/channel.h"

typedef struct {
    struct sockaddr_storage storage;
    socklen_t size;
} sh_address_t;

/* The same number for all addresses of one computer: its IPv4 address, or its IPv6 /64. */
uint64_t sh_address_origin(const sh_address_t *address);

/* Each returns a socket, or -1 with errno set. `type` is SOCK_STREAM or SOCK_DGRAM. */
int sh_socket_listen(const struct sockaddr *address, socklen_t size, int type);
int sh_socket_accept(int listener, sh_address_t *peer);

/* When the socket is writable, sh_socket_error() gives the outcome: 0, or an errno. */
int sh_socket_connect(const sh_address_t *address);
int sh_socket_error(int fd);

sh_channel_t sh_socket_channel(int fd);

/* Each moves what it can in one call, and returns false if the channel has ended. */
bool sh_channel_fill(sh_channel_t *channel, sh_buffer_t *buffer);
bool sh_channel_drain(sh_channel_t *channel, sh_buffer_t *buffer);

/* Whether errno, after a call on a non-blocking descriptor, only means "try again later". */
bool sh_errno_is_transient(void);

#endif
