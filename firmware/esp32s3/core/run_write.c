/* WRITE, and the write of a TRANSACT.
 *
 * The data goes out in bursts, each a pause and then the bytes up to the next pause. A burst is
 * over when the line is idle again. Without pacing, the whole piece is one burst.
 * A piece with `after` first waits for the device to send those bytes.
 */
#include "core/runners.h"

static uint64_t pause_between(const sh_order_t *order, uint8_t previous, uint8_t next)
{
    bool starts_line = previous == '\n' || (previous == '\r' && next != '\n');
    return order->write.char_delay + (starts_line ? order->write.line_delay : 0);
}

static void plan_burst(sh_job_t *job, uint64_t not_before)
{
    size_t end = job->progress + 1;
    while (end < job->order.write.data.size &&
           pause_between(&job->order, job->data[end - 1], job->data[end]) == 0) {
        end++;
    }
    job->burst.phase = SH_BURST_PAUSING;
    job->burst.end = end;
    job->burst.until = not_before;
}

static sh_result_t open_chain(sh_uart_t *uart, sh_job_t *job)
{
    sh_uart_catch_up(uart);
    if (!uart->capture.up) {
        return SH_UART_DOWN;
    }
    job->outcome->write.opened_chain = true;
    job->outcome->write.barrier = uart->capture.ring.end;
    job->outcome->write.heard_to = uart->capture.ring.end;
    job->outcome->write.barrier_at = uart->port->now();
    plan_burst(job, 0);
    return SH_SUCCESS;
}

static sh_result_t start_write(sh_uart_t *uart, sh_job_t *job)
{
    const sh_order_t *order = &job->order;
    if (!order->write.chain) {
        return open_chain(uart, job);
    }
    const sh_outcome_t *previous = sh_effects_find(&uart->effects, order->n - 1);
    if (!previous || !sh_op_writes(previous->op) || previous->result.err != SH_OK) {
        return SH_FAILURE(CHAIN_BROKEN, "the piece before this one was not written");
    }
    if (previous->attachment != uart->capture.attachment) {
        return SH_FAILURE(CHAIN_BROKEN, "the device was unplugged during the write");
    }
    job->outcome->write.barrier = previous->write.barrier;
    job->outcome->write.heard_to = previous->write.heard_to;
    job->unheard = order->write.after_size;
    uint64_t pause = pause_between(order, previous->write.last_byte, job->data[0]);
    plan_burst(job, uart->port->now() + pause);
    return SH_SUCCESS;
}

static void count_written(sh_uart_t *uart, sh_job_t *job, size_t written)
{
    job->outcome->write.written = written;
    uart->written += written;
}

static void stop_write(sh_uart_t *uart, sh_job_t *job)
{
    size_t discarded = sh_at_most(uart->port->discard(uart->device), job->progress);
    count_written(uart, job, job->progress - discarded);
    uart->effects.settled_at = uart->port->now() + uart->port->time_to_drain(uart->device);
}

/* Compares what the device has sent with the rest of `after`. False if it differs, or is gone. */
static bool hear(const sh_ring_t *ring, sh_job_t *job)
{
    uint64_t *offset = &job->outcome->write.heard_to;
    for (; job->unheard > 0 && *offset < ring->end; job->unheard--, (*offset)++) {
        uint8_t expected = job->order.write.after[job->order.write.after_size - job->unheard];
        if (*offset < ring->start || sh_ring_view(ring, *offset, ring->end).data[0] != expected) {
            return false;
        }
    }
    return true;
}

/* Returns whether the burst is over. If not, burst.until is when to try again. */
static bool advance_burst(sh_uart_t *uart, sh_job_t *job)
{
    const sh_port_t *port = uart->port;
    if (job->burst.phase != SH_BURST_DRAINING) {
        uint64_t now = port->now();
        bool pausing = job->burst.phase == SH_BURST_PAUSING && now < job->burst.until;
        if (pausing || now >= job->order.deadline) {
            return false;
        }
        sh_bytes_t rest = {job->data + job->progress, job->burst.end - job->progress};
        job->progress += port->write(uart->device, rest);
        job->burst.until = SH_NEVER;
        job->burst.phase = job->progress < job->burst.end ? SH_BURST_FILLING : SH_BURST_DRAINING;
        if (job->burst.phase == SH_BURST_FILLING) {
            return false;
        }
    }
    uint64_t time_to_drain = port->time_to_drain(uart->device);
    if (time_to_drain > 0) {
        job->burst.until = port->now() + time_to_drain;
    }
    return time_to_drain == 0;
}

static bool advance_write(sh_uart_t *uart, sh_job_t *job)
{
    size_t size = job->order.write.data.size;
    if (!hear(&uart->capture.ring, job)) {
        job->outcome->result = SH_FAILURE(UNEXPECTED, "the device sent other bytes than 'after'");
        return true;
    }
    while (job->unheard == 0 && advance_burst(uart, job)) {
        uint64_t now = uart->port->now();
        if (job->progress == size) {
            /* A watch counts from when the line fell idle, even if this call came late. */
            job->outcome->finished_at = sh_min(now, job->burst.until);
            job->outcome->write.last_byte = job->data[size - 1];
            count_written(uart, job, size);
            return true;
        }
        const uint8_t *next = job->data + job->progress;
        plan_burst(job, now + pause_between(&job->order, next[-1], next[0]));
    }
    if (uart->port->now() >= job->order.deadline) {
        stop_write(uart, job);
        job->outcome->result = SH_FAILURE(EXPIRED, "the deadline passed during the write");
        return true;
    }
    job->due = sh_min(job->unheard > 0 ? SH_NEVER : job->burst.until, job->order.deadline);
    return false;
}

const sh_runner_t sh_write_runner = {start_write, advance_write, stop_write};
