/* A UART's queue of effects, and its memory of their outcomes. effects.h runs them. */
#ifndef SH_CORE_JOBS_H
#define SH_CORE_JOBS_H

#include "core/port.h"

#ifndef SH_EFFECT_QUEUE /* A port with little RAM may make it as small as 4. */
#define SH_EFFECT_QUEUE 8
#endif

typedef struct {
    uint32_t hold_ms;
    bool sets_dtr;
    bool sets_rts;
    sh_levels_t levels;
} sh_step_t;

/* What the hub asked for. */
typedef struct {
    sh_op_t op;
    uint64_t n;
    uint64_t deadline;
    uint64_t events; /* How many events the hub had seen. UINT64_MAX to run even after a replug. */
    union {
        sh_line_settings_t settings;
        struct {
            sh_bytes_t data;
            bool chain;
            uint64_t char_delay;
            uint64_t line_delay;
            uint8_t after[SH_MAX_AFTER_BYTES]; /* What the device must send first. */
            size_t after_size;
        } write;
        struct {
            sh_step_t steps[SH_MAX_STEPS];
            size_t count;
        } lines;
        uint64_t break_duration;
    };
} sh_order_t;

/* What has come of it so far. */
typedef struct {
    uint64_t n;          /* 0 for an unused one. */
    uint64_t serial;     /* Its place among the accepted effects; `n` may skip. */
    uint64_t attachment; /* The capture's `attachment` when this started; a replug changes it. */
    sh_op_t op;
    bool finished;
    uint64_t finished_at;
    sh_result_t result;
    union {
        struct {
            bool opened_chain; /* It set the barrier, at `barrier_at`. */
            uint64_t barrier;
            uint64_t barrier_at;
            uint64_t heard_to; /* The offset up to which the chain's `after`s have come. */
            size_t written;
            uint8_t last_byte; /* The next piece's first pause depends on it. */
        } write;
        unsigned unapplied;
        sh_levels_t levels;
    };
} sh_outcome_t;

typedef struct {
    sh_outcome_t *outcome; /* NULL for an unused job. */
    sh_order_t order;
    bool started;
    uint64_t due;    /* When to advance it again, at the latest. */
    size_t progress; /* Bytes handed to the port, or steps taken. */
    size_t unheard;  /* Bytes of a write's `after` that have yet to come. */
    struct {
        enum { SH_BURST_PAUSING, SH_BURST_FILLING, SH_BURST_DRAINING } phase;
        size_t end;
        uint64_t until; /* The end of the pause, or the expected end of draining. */
    } burst;
    uint8_t data[SH_MAX_DATA_BYTES];
} sh_job_t;

typedef struct {
    uint64_t epoch;
    uint64_t epochs; /* How many epochs there have been. */
    uint64_t highest_n;
    uint64_t accepted;
    uint64_t settled_at; /* When the last bytes of a stopped write will have left the FIFO. */
    sh_job_t jobs[SH_EFFECT_QUEUE];
    /* Enough for the last `queue` accepted, beside older ones that are still unfinished. */
    sh_outcome_t outcomes[2 * SH_EFFECT_QUEUE];
} sh_effects_t;

static inline bool sh_op_writes(sh_op_t op)
{
    return op == SH_OP_WRITE || op == SH_OP_TRANSACT;
}

/* Queues an order, or recognises a repeat. A finished outcome lasts until the next call. */
sh_result_t sh_effects_submit(sh_effects_t *effects, const sh_order_t *order,
                              const sh_outcome_t **outcome);

/* NULL if it was never accepted, or is forgotten. */
const sh_outcome_t *sh_effects_find(const sh_effects_t *effects, uint64_t n);

/* `captured_to` is the offset of the next byte that the UART will capture. */
uint64_t sh_effects_due(const sh_effects_t *effects, uint64_t captured_to);

/* When a running LINES or BREAK next moves a line, or SH_NEVER. */
uint64_t sh_effects_next_edge(const sh_effects_t *effects);

#endif
