/* HELLO, PING, STATUS, CLOSE and CANCEL. */
#include <string.h>

#include "core/effects.h"
#include "core/handlers.h"
#include "core/update.h"
#include "core/version.h"

/* Takes the same time wherever the tokens differ. */
static bool has_right_token(sh_request_t *request)
{
    sh_bytes_t offered =
        sh_field(&request->fields, "token", SH_BINARY, SH_TOKEN_BYTES, SH_TOKEN_BYTES).bytes;
    const uint8_t *expected = request->session->bridge->config->token.data;
    volatile unsigned difference = offered.size == SH_TOKEN_BYTES ? 0 : 1;
    for (size_t i = 0; i < offered.size; i++) {
        difference = difference | (unsigned)(offered.data[i] ^ expected[i]);
    }
    return difference == 0;
}

static void pack_holder(sh_pack_t *pack, const sh_session_t *holder)
{
    sh_pack_string(pack, "holder", (sh_bytes_t){holder->name, holder->name_size});
}

/* On failure, it answers the request with the error and returns false. */
static bool claim(sh_request_t *request)
{
    sh_session_t *session = request->session;
    sh_session_t *holder = request->uart->claim.holder;
    if (holder && memcmp(holder->hub, session->hub, sizeof session->hub) != 0) {
        sh_result_t held = SH_FAILURE(HELD, "another hub has claimed this UART");
        pack_holder(sh_outbox_final(&session->outbox, request->id, held), holder);
        sh_request_post(request);
        return false;
    }
    if (holder) {
        sh_session_drop(holder);
    }
    request->uart->claim.holder = session;
    session->uart = request->uart;
    return true;
}

static void pack_claim(sh_pack_t *reply, const sh_uart_t *uart)
{
    sh_levels_t levels;
    sh_pack_uint(reply, "epochs", uart->effects.epochs);
    sh_pack_uint(reply, "end", uart->capture.ring.end);
    sh_pack_uint(reply, "events", uart->capture.event_count);
    sh_pack_bool(reply, "up", uart->capture.up);
    sh_pack_bool(reply, "lines", uart->port->get_levels(uart->device, &levels));
    sh_pack_bool(reply, "dtr", levels.dtr);
    sh_pack_bool(reply, "rts", levels.rts);
    sh_line_settings_pack(reply, "defaults", &uart->defaults);
}

/* Answers HELLO, and returns whether it succeeded. */
static bool greet(sh_request_t *request)
{
    sh_session_t *session = request->session;
    sh_bridge_t *bridge = session->bridge;
    sh_fields_t *fields = &request->fields;
    if (session->state != SH_SESSION_NEW) {
        sh_request_finish(request, SH_FAILURE(BAD_REQUEST, "a connection has only one HELLO"));
        return false;
    }
    if (!has_right_token(request)) {
        sh_request_finish(request, SH_FAILURE(DENIED, "wrong token"));
        return false;
    }
    sh_bytes_t hub = sh_field(fields, "hub", SH_BINARY, SH_HUB_ID_BYTES, SH_HUB_ID_BYTES).bytes;
    sh_bytes_t name = sh_field(fields, "name", SH_STRING, 0, SH_MAX_NAME_BYTES).bytes;
    uint64_t time = sh_field_uint(fields, "time", 0, UINT64_MAX);
    bool claims = sh_field_present(fields, "uart");
    uint64_t epoch = claims ? sh_field_uint(fields, "epoch", 1, UINT64_MAX) : 0;
    if (!sh_request_check(request)) {
        return false;
    }
    memcpy(session->hub, hub.data, hub.size);
    memcpy(session->name, name.data, name.size);
    session->name_size = name.size;
    if (claims && !(sh_request_find_uart(request) && claim(request))) {
        return false;
    }

    uint64_t now = bridge->port->now();
    if (time >= now) {
        bridge->knows_time = true;
        bridge->booted = time - now;
    }
    sh_pack_t *reply = sh_request_reply(request);
    sh_pack_string(reply, "name", bridge->config->name);
    sh_pack_text(reply, "firmware", SH_FIRMWARE_VERSION);
    sh_pack_uint(reply, "boot", bridge->boot);
    sh_pack_uint(reply, "now", now);
    sh_pack_uint(reply, "uarts", bridge->uart_count);
    sh_pack_implemented_ops(reply, "ops", bridge);
    sh_pack_uint(reply, "queue", SH_EFFECT_QUEUE);
    sh_pack_bool(reply, "after", true);
    if (claims) {
        sh_effects_enter_epoch(request->uart, epoch);
        pack_claim(reply, request->uart);
    }
    sh_request_post(request);
    return true;
}

void sh_handle_hello(sh_request_t *request)
{
    if (greet(request)) {
        request->session->state = SH_SESSION_TRUSTED;
        sh_update_note_hello(request->session->bridge);
    } else {
        sh_session_close(request->session);
    }
}

void sh_handle_ping(sh_request_t *request)
{
    sh_pack_uint(sh_request_reply(request), "now", request->session->bridge->port->now());
    sh_request_post(request);
}

static void pack_health(sh_pack_t *reply, sh_health_t health)
{
    if (health.reset_reason) {
        sh_pack_text(reply, "reset_reason", health.reset_reason);
    }
    if (health.signal > 0) {
        sh_pack_uint(reply, "signal", health.signal);
    }
    if (health.free_memory > 0) {
        sh_pack_uint(reply, "free_memory", health.free_memory);
    }
}

static void pack_uart_status(sh_pack_t *reply, const sh_uart_t *uart)
{
    sh_pack_open_map(reply, NULL);
    sh_pack_bool(reply, "up", uart->capture.up);
    if (uart->claim.holder) {
        pack_holder(reply, uart->claim.holder);
    }
    sh_pack_uint(reply, "end", uart->capture.ring.end);
    sh_pack_uint(reply, "written", uart->written);
    sh_pack_uint(reply, "overruns", uart->capture.overruns);
    sh_pack_uint(reply, "line_errors", uart->capture.line_errors);
    sh_pack_close(reply);
}

void sh_handle_status(sh_request_t *request)
{
    const sh_bridge_t *bridge = request->session->bridge;
    sh_pack_t *reply = sh_request_reply(request);
    sh_pack_uint(reply, "now", bridge->port->now());
    if (bridge->port->health) {
        pack_health(reply, bridge->port->health());
    }
    if (bridge->slots) {
        sh_pack_binary(reply, "image", (sh_bytes_t){bridge->slots->image, SH_DIGEST_BYTES});
        sh_pack_text(reply, "image_kind", bridge->slots->kind);
        sh_pack_bool(reply, "trial", sh_update_is_trial(bridge));
    }
    sh_pack_open_array(reply, "uarts");
    for (size_t i = 0; i < bridge->uart_count; i++) {
        pack_uart_status(reply, &bridge->uarts[i]);
    }
    sh_pack_close(reply);
    sh_request_post(request);
}

void sh_handle_close(sh_request_t *request)
{
    if (request->session->uart) {
        sh_effects_stop_all(request->session->uart, SH_CANCELLED);
    }
    sh_request_finish(request, SH_SUCCESS);
    sh_session_close(request->session);
}

static void cancel_waiter(sh_uart_t *uart, sh_waiter_t *waiter)
{
    if (waiter->effect) {
        sh_effects_cancel(uart, waiter->effect->n);
        sh_effects_poll(uart);
    } else {
        sh_watch_fail(&waiter->watch, SH_CANCELLED);
    }
}

void sh_handle_cancel(sh_request_t *request)
{
    sh_session_t *session = request->session;
    uint32_t id = (uint32_t)sh_field_uint(&request->fields, "request", 1, UINT32_MAX);
    if (!sh_request_check(request)) {
        return;
    }
    sh_request_finish(request, SH_SUCCESS);

    sh_uart_t *uart = session->uart;
    sh_waiter_t *waiter = uart ? sh_waiters_find(&uart->claim.waiters, id) : NULL;
    if (waiter) {
        cancel_waiter(uart, waiter);
    } else if (uart && sh_reads_cancel(&session->reads, id)) {
        sh_outbox_finish(&session->outbox, id, SH_CANCELLED);
    } else if (session->clearing.id == id) {
        session->clearing.id = 0;
        sh_outbox_finish(&session->outbox, id, SH_CANCELLED);
    } else if (session->export_stream.id == id) {
        session->export_stream.id = 0;
        sh_outbox_finish(&session->outbox, id, SH_CANCELLED);
    }
}
