/* CONFIG, WRITE, TRANSACT, LINES and BREAK: from fields to an order for the effects queue. */
#include <string.h>

#include "core/effects.h"
#include "core/handlers.h"

/* Returns whether a waiter can be added. If not, it answers the request with an error. */
static bool admit(sh_request_t *request, bool with_watch)
{
    if (!sh_request_check(request)) {
        return false;
    }
    sh_result_t room = sh_waiters_check_room(&request->uart->claim.waiters, with_watch);
    if (room.err != SH_OK) {
        sh_request_finish(request, room);
    }
    return room.err == SH_OK;
}

static void submit(sh_request_t *request, sh_order_t *order, const sh_watch_terms_t *terms)
{
    sh_uart_t *uart = request->uart;
    order->op = request->op;
    order->n = sh_field_uint(&request->fields, "n", 1, UINT64_MAX);
    order->deadline = sh_field_uint(&request->fields, "deadline", 0, UINT64_MAX);
    order->events = sh_field_uint_or(&request->fields, "events", 0, UINT64_MAX, UINT64_MAX);
    if (!admit(request, terms != NULL)) {
        return;
    }
    const sh_outcome_t *outcome = NULL;
    sh_result_t result = sh_effects_submit(&uart->effects, order, &outcome);
    if (result.err != SH_OK) {
        sh_request_finish(request, result);
        return;
    }
    sh_waiters_add(&uart->claim.waiters, request->id, uart->port->now(), outcome, terms);
    sh_effects_poll(uart);
}

static uint64_t read_duration(sh_fields_t *fields, const char *key, uint64_t min_ms)
{
    return sh_field_uint(fields, key, min_ms, SH_MAX_DELAY_MS) * SH_MILLISECOND;
}

static uint64_t read_duration_or_zero(sh_fields_t *fields, const char *key, uint64_t min_ms)
{
    return sh_field_present(fields, key) ? read_duration(fields, key, min_ms) : 0;
}

void sh_handle_config(sh_request_t *request)
{
    sh_order_t order = {.settings = sh_line_settings_read(&request->fields, NULL)};
    submit(request, &order, NULL);
}

static void read_after(sh_fields_t *fields, sh_order_t *order)
{
    sh_bytes_t after = sh_field(fields, "after", SH_BINARY, 1, SH_MAX_AFTER_BYTES).bytes;
    if (!order->write.chain) {
        sh_field_reject(fields, "after");
    } else if (after.size > 0) {
        memcpy(order->write.after, after.data, after.size);
        order->write.after_size = after.size;
    }
}

static void submit_write(sh_request_t *request, const sh_watch_terms_t *terms)
{
    sh_fields_t *fields = &request->fields;
    sh_order_t order = {.write.data =
                            sh_field(fields, "data", SH_BINARY, 1, SH_MAX_DATA_BYTES).bytes};
    order.write.chain = sh_field_flag(fields, "chain");
    order.write.char_delay = read_duration_or_zero(fields, "char_delay_ms", 0);
    order.write.line_delay = read_duration_or_zero(fields, "line_delay_ms", 0);
    if (sh_field_present(fields, "after")) {
        read_after(fields, &order);
    }
    submit(request, &order, terms);
}

void sh_handle_write(sh_request_t *request)
{
    submit_write(request, NULL);
}

static void watch_only(sh_request_t *request, const sh_watch_terms_t *terms)
{
    sh_uart_t *uart = request->uart;
    uint64_t start = sh_field_uint(&request->fields, "start", 0, uart->capture.ring.end);
    if (sh_field_present(&request->fields, "data")) {
        sh_field_reject(&request->fields, "start");
    }
    if (admit(request, true)) {
        uint64_t now = uart->port->now();
        sh_waiter_t *waiter = sh_waiters_add(&uart->claim.waiters, request->id, now, NULL, terms);
        sh_watch_start(&waiter->watch, start, now);
        sh_effects_poll(uart);
    }
}

void sh_handle_transact(sh_request_t *request)
{
    sh_fields_t *fields = &request->fields;
    sh_watch_terms_t terms = {.timeout = read_duration(fields, "timeout_ms", 0)};
    terms.idle = read_duration_or_zero(fields, "idle_ms", 1);
    terms.max_bytes = sh_field_uint_or(fields, "max_bytes", 1, UINT64_MAX, UINT64_MAX);
    if (sh_field_present(fields, "match")) {
        terms.match = sh_field(fields, "match", SH_BINARY, 1, SH_MAX_MATCH_BYTES).bytes;
    }
    if (sh_field_present(fields, "start")) {
        watch_only(request, &terms);
    } else {
        submit_write(request, &terms);
    }
}

static bool read_step(sh_value_t map, sh_step_t *step)
{
    if (map.type != SH_MAP) {
        return false;
    }
    sh_fields_t fields = {.map = map};
    step->sets_dtr = sh_field_present(&fields, "dtr");
    step->sets_rts = sh_field_present(&fields, "rts");
    step->levels.dtr = sh_field_flag(&fields, "dtr");
    step->levels.rts = sh_field_flag(&fields, "rts");
    step->hold_ms = (uint32_t)sh_field_uint_or(&fields, "hold_ms", 0, SH_MAX_DELAY_MS, 0);
    return !fields.bad;
}

void sh_handle_lines(sh_request_t *request)
{
    sh_order_t order = {.lines.count = 0};
    sh_value_t steps = sh_field(&request->fields, "steps", SH_ARRAY, 1, SH_MAX_STEPS);
    for (sh_value_t step; sh_unpack_take(&steps, &step);) {
        if (!read_step(step, &order.lines.steps[order.lines.count++])) {
            sh_field_reject(&request->fields, "steps");
        }
    }
    submit(request, &order, NULL);
}

void sh_handle_break(sh_request_t *request)
{
    sh_order_t order = {.break_duration = read_duration(&request->fields, "duration_ms", 1)};
    submit(request, &order, NULL);
}
