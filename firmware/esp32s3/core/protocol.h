/* The codes and limits of protocol/SPEC.md. A test holds the codes to that document. */
#ifndef SH_CORE_PROTOCOL_H
#define SH_CORE_PROTOCOL_H

#include "core/base.h"

typedef enum {
    SH_OP_HELLO = 1,
    SH_OP_PING = 2,
    SH_OP_STATUS = 3,
    SH_OP_CLOSE = 4,
    SH_OP_CANCEL = 5,
    SH_OP_READ = 6,
    SH_OP_CONFIRM = 7,
    SH_OP_CONFIG = 8,
    SH_OP_WRITE = 9,
    SH_OP_TRANSACT = 10,
    SH_OP_LINES = 11,
    SH_OP_BREAK = 12,
    SH_OP_LOG_QUERY = 13,
    SH_OP_LOG_STATS = 14,
    SH_OP_LOG_CLEAR = 15,
    SH_OP_LOG_EXPORT = 16,
    SH_OP_UPDATE_BEGIN = 17,
    SH_OP_UPDATE_DATA = 18,
    SH_OP_UPDATE_END = 19,
} sh_op_t;

typedef enum {
    SH_OK = 0,
    SH_ERR_BAD_FRAME = 1,
    SH_ERR_VERSION = 2,
    SH_ERR_DENIED = 3,
    SH_ERR_UNKNOWN_OP = 4,
    SH_ERR_BAD_REQUEST = 5,
    SH_ERR_NO_UART = 6,
    SH_ERR_HELD = 7,
    SH_ERR_BUSY = 8,
    SH_ERR_UNSUPPORTED = 9,
    SH_ERR_UART_DOWN = 10,
    SH_ERR_EXPIRED = 11,
    SH_ERR_CANCELLED = 12,
    SH_ERR_CHAIN_BROKEN = 13,
    SH_ERR_FORGOTTEN = 14,
    SH_ERR_BAD_IMAGE = 15,
    SH_ERR_STORAGE = 16,
    SH_ERR_REPLUGGED = 17,
    SH_ERR_UNEXPECTED = 18,
} sh_err_t;

enum {
    SH_MAX_BODY_BYTES = 8192,
    SH_MAX_DEPTH = 4,
    SH_MAX_DATA_BYTES = 4096,
    SH_MAX_MATCH_BYTES = 256,
    SH_MAX_AFTER_BYTES = 64,
    SH_MAX_NAME_BYTES = 64,
    SH_TOKEN_BYTES = 32,
    SH_HUB_ID_BYTES = 16,
    SH_DIGEST_BYTES = 32,
    SH_MAX_UARTS = 8, /* STATUS describes them all within SH_ROOM_FOR_REPLY. */
    SH_MAX_READS = 4,
    SH_MAX_WATCHES = 8,
    SH_MAX_STEPS = 32,
    SH_MAX_DELAY_MS = 600000,
    SH_MAX_TIMES = 64, /* In a data part or a journal record. */
    SH_KEPT_EVENTS = 32,
};

#define SH_HELLO_TIMEOUT (5 * SH_SECOND)
#define SH_SILENCE_TIMEOUT (10 * SH_SECOND)
#define SH_TRIAL_TIMEOUT (120 * SH_SECOND)

/* A failure's msg is a string constant of at most 160 bytes: outcomes are kept for repeats. */
typedef struct {
    sh_err_t err;
    const char *msg;
} sh_result_t;

#define SH_SUCCESS ((sh_result_t){SH_OK, NULL})
#define SH_FAILURE(name, msg) ((sh_result_t){SH_ERR_##name, msg})
#define SH_CANCELLED SH_FAILURE(CANCELLED, "the request was cancelled")
#define SH_UART_DOWN SH_FAILURE(UART_DOWN, "the device is unplugged or has failed")

#endif
