/* A KCP sender that never runs out of bytes: `receive NOW HEX` and `flush NOW`. */
#include "hex_lines.h"
#include "net/kcp.h"

static void print_datagram(void *unused, sh_bytes_t datagram)
{
    (void)unused;
    print_bytes("datagram", datagram);
}

int main(void)
{
    static uint8_t memory[64 << 10];
    static sh_kcp_slot_t slot;
    static sh_kcp_t kcp = {
        .outgoing = {memory, sizeof memory, 0, 0}, .slots = &slot, .slot_count = 1};
    sh_kcp_open(&kcp, 7);
    for (const char *command; (command = next_command());) {
        uint32_t now = (uint32_t)next_number();
        if (strcmp(command, "receive") == 0) {
            uint8_t datagram[SH_KCP_MTU];
            sh_kcp_input(&kcp, (sh_bytes_t){datagram, next_bytes(datagram, sizeof datagram)}, now);
        } else {
            sh_buffer_end(&kcp.outgoing);
            kcp.outgoing.size = sizeof memory;
            sh_kcp_flush(&kcp, now, print_datagram, NULL);
        }
    }
    return 0;
}
