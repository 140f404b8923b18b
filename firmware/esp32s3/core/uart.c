#include "core/uart.h"

#include <string.h>

enum {
    POLL_BYTES = 64 * 1024,       /* Then the other UARTs and the connections get their turn. */
    CATCH_UP_BYTES = 1024 * 1024, /* More than a driver holds, so only a flood reaches it. */
};

void sh_uart_init(sh_uart_t *uart, const sh_port_t *port, const sh_uart_setup_t *setup)
{
    memset(uart, 0, sizeof *uart);
    uart->port = port;
    uart->device = setup->device;
    uart->defaults = setup->settings;
    uart->settings = setup->settings;
    uart->capture.ring = (sh_ring_t){.bytes = setup->ring, .size = setup->ring_size};
    uart->capture.timeline = (sh_timeline_t){.marks = setup->marks, .capacity = setup->mark_count};
    uart->capture.up = true;
}

/* Replays the port's inputs in the order of time, so that a watch ends where it would have ended
 * had this been called the moment each one arrived. */
static void capture(sh_uart_t *uart, size_t budget)
{
    sh_capture_t *capture = &uart->capture;
    sh_waiters_t *waiters = &uart->claim.waiters;
    sh_waiters_judge(waiters, capture, 0); /* A new watch sees old bytes before they make way. */
    uart->more_input = true;
    while (budget > 0) {
        size_t capacity;
        uint8_t *tail = sh_ring_tail(&capture->ring, &capacity);
        uint64_t asked_at = uart->port->now();
        sh_input_t input = uart->port->read(uart->device, tail, sh_at_most(capacity, budget));
        if (input.kind == SH_INPUT_NONE) {
            sh_waiters_judge(waiters, capture, asked_at);
            uart->more_input = false;
            return;
        }
        sh_waiters_judge(waiters, capture, input.quiet_until);
        sh_capture_add(capture, &input);
        sh_waiters_judge(waiters, capture, input.quiet_until);
        if (input.kind == SH_INPUT_DOWN) {
            return; /* The effects must see this before an `up` hides it. */
        }
        budget -= sh_at_most(input.count, budget);
    }
}

void sh_uart_catch_up(sh_uart_t *uart)
{
    capture(uart, CATCH_UP_BYTES);
}

void sh_uart_capture(sh_uart_t *uart)
{
    /* Half a ring at most, or a reader that keeps up would still lose bytes. */
    capture(uart, sh_at_most((uart->capture.ring.size + 1) / 2, POLL_BYTES));
}

uint64_t sh_uart_due(const sh_uart_t *uart)
{
    if (uart->more_input) {
        return 0;
    }
    return sh_min(sh_effects_due(&uart->effects, uart->capture.ring.end),
                  sh_waiters_due(&uart->claim.waiters, &uart->capture));
}
