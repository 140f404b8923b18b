/* Datagrams on a UDP socket, answered from the address that they were sent to. */
#ifndef SH_NET_DATAGRAMS_H
#define SH_NET_DATAGRAMS_H

#include "net/sockets.h"

/* Starts zeroed, but for `socket`. */
typedef struct {
    int socket;
    sh_address_t address;
#if defined(__linux__) || defined(__APPLE__)
    _Alignas(struct cmsghdr) uint8_t control[48]; /* Names our own address. */
    size_t control_size;
#endif
} sh_sender_t;

void sh_datagrams_init(int socket);

/* Returns the size, or -1 if there is none. */
ptrdiff_t sh_datagram_receive(sh_sender_t *sender, uint8_t *buffer, size_t capacity);

/* A datagram that cannot be sent counts as lost. */
void sh_datagram_answer(sh_sender_t *sender, sh_bytes_t datagram);

#endif
