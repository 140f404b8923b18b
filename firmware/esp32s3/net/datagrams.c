#define _POSIX_C_SOURCE 200809L
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#define __APPLE_USE_RFC_3542 /* For IPV6_RECVPKTINFO. */

#include "net/datagrams.h"

#include <netinet/in.h>
#include <string.h>

#if defined(__linux__) || defined(__APPLE__)

static bool listens_on_all_addresses(int socket)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } own = {.v6 = {0}};
    socklen_t size = sizeof own;
    (void)getsockname(socket, &own.any, &size);
    return own.any.sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&own.v6.sin6_addr)
                                         : own.v4.sin_addr.s_addr == INADDR_ANY;
}

/* A computer may have several addresses, and a hub hears only the one that it called. A socket that
 * is bound to one must not name it: macOS would then bind that socket to all. */
void sh_datagrams_init(int socket)
{
    const int on = 1;
    if (listens_on_all_addresses(socket) &&
        setsockopt(socket, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof on) != 0) {
        (void)setsockopt(socket, IPPROTO_IP, IP_PKTINFO, &on, sizeof on);
    }
}

static struct msghdr message_of(sh_sender_t *sender, struct iovec *data)
{
    return (struct msghdr){.msg_name = &sender->address.storage,
                           .msg_namelen = sender->address.size,
                           .msg_iov = data,
                           .msg_iovlen = 1,
                           .msg_control = sender->control_size > 0 ? sender->control : NULL,
                           .msg_controllen = (socklen_t)sender->control_size};
}

static void set_control(sh_sender_t *sender, int level, int type, const void *info, size_t size)
{
    struct cmsghdr *control = (void *)sender->control;
    *control = (struct cmsghdr){
        .cmsg_len = (socklen_t)CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
    memcpy(CMSG_DATA(control), info, size);
    sender->control_size = CMSG_SPACE(size);
}

static void set_ipv4_source(sh_sender_t *sender, const uint8_t *address)
{
    struct in_pktinfo info = {0};
    memcpy(&info.ipi_spec_dst, address, sizeof info.ipi_spec_dst);
    set_control(sender, IPPROTO_IP, IP_PKTINFO, &info, sizeof info);
}

/* It names no interface, because the routing table may need another for the answers. */
static void set_source(sh_sender_t *sender, struct msghdr *received)
{
    sender->control_size = 0;
    for (struct cmsghdr *each = CMSG_FIRSTHDR(received); each; each = CMSG_NXTHDR(received, each)) {
        if (each->cmsg_level == IPPROTO_IP && each->cmsg_type == IP_PKTINFO) {
            /* macOS leaves ipi_spec_dst empty. */
            set_ipv4_source(sender, CMSG_DATA(each) + offsetof(struct in_pktinfo, ipi_addr));
            return;
        }
        if (each->cmsg_level == IPPROTO_IPV6 && each->cmsg_type == IPV6_PKTINFO) {
            struct {
                struct in6_addr address;
                unsigned interface;
            } info = {0}; /* An in6_pktinfo, which glibc shows only with _GNU_SOURCE. */
            memcpy(&info.address, CMSG_DATA(each), sizeof info.address);
            if (IN6_IS_ADDR_V4MAPPED(&info.address)) { /* For these, macOS ignores IPV6_PKTINFO. */
                set_ipv4_source(sender, &info.address.s6_addr[12]);
            } else {
                set_control(sender, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof info);
            }
            return;
        }
    }
}

ptrdiff_t sh_datagram_receive(sh_sender_t *sender, uint8_t *buffer, size_t capacity)
{
    sender->address.size = sizeof sender->address.storage;
    sender->control_size = sizeof sender->control;
    struct iovec data = {.iov_len = capacity};
    data.iov_base = buffer;
    struct msghdr message = message_of(sender, &data);
    ssize_t size = recvmsg(sender->socket, &message, 0);
    sender->address.size = message.msg_namelen;
    if (size >= 0) {
        set_source(sender, &message);
    }
    return size;
}

void sh_datagram_answer(sh_sender_t *sender, sh_bytes_t datagram)
{
    union {
        const void *given;
        void *taken; /* sendmsg() only reads it. */
    } bytes = {datagram.data};
    struct iovec data = {bytes.taken, datagram.size};
    struct msghdr message = message_of(sender, &data);
    (void)sendmsg(sender->socket, &message, 0);
}

#else

void sh_datagrams_init(int socket)
{
    (void)socket;
}

ptrdiff_t sh_datagram_receive(sh_sender_t *sender, uint8_t *buffer, size_t capacity)
{
    sender->address.size = sizeof sender->address.storage;
    return recvfrom(sender->socket, buffer, capacity, 0,
                    (struct sockaddr *)&sender->address.storage, &sender->address.size);
}

void sh_datagram_answer(sh_sender_t *sender, sh_bytes_t datagram)
{
    (void)sendto(sender->socket, datagram.data, datagram.size, 0,
                 (const struct sockaddr *)&sender->address.storage, sender->address.size);
}

#endif
