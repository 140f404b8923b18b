#include "core/jobs.h"

#include <string.h>

static bool is_remembered(const sh_effects_t *effects, const sh_outcome_t *outcome)
{
    return outcome->n != 0 &&
           (!outcome->finished || effects->accepted - outcome->serial < SH_EFFECT_QUEUE);
}

const sh_outcome_t *sh_effects_find(const sh_effects_t *effects, uint64_t n)
{
    for (size_t i = 0; i < SH_COUNT(effects->outcomes); i++) {
        if (effects->outcomes[i].n == n && is_remembered(effects, &effects->outcomes[i])) {
            return &effects->outcomes[i];
        }
    }
    return NULL;
}

static void accept(sh_effects_t *effects, sh_job_t *job, const sh_order_t *order)
{
    /* A job is free, so fewer than 2 * SH_EFFECT_QUEUE outcomes are remembered. */
    sh_outcome_t *outcome = effects->outcomes;
    while (is_remembered(effects, outcome)) {
        outcome++;
    }
    *outcome = (sh_outcome_t){.n = order->n, .serial = ++effects->accepted, .op = order->op};
    effects->highest_n = order->n;

    job->outcome = outcome;
    job->order = *order;
    job->started = false;
    job->progress = 0;
    job->unheard = 0;
    if (sh_op_writes(order->op)) {
        memcpy(job->data, order->write.data.data, order->write.data.size);
        job->order.write.data.data = job->data;
    }
}

sh_result_t sh_effects_submit(sh_effects_t *effects, const sh_order_t *order,
                              const sh_outcome_t **outcome)
{
    if (order->n <= effects->highest_n) {
        *outcome = sh_effects_find(effects, order->n);
        if (!*outcome) {
            return SH_FAILURE(FORGOTTEN, "the outcome of this effect is no longer known");
        }
        if ((*outcome)->op != order->op) {
            return SH_FAILURE(BAD_REQUEST, "this 'n' belongs to an effect with another 'op'");
        }
        return SH_SUCCESS;
    }
    for (size_t i = 0; i < SH_EFFECT_QUEUE; i++) {
        if (!effects->jobs[i].outcome) {
            accept(effects, &effects->jobs[i], order);
            *outcome = effects->jobs[i].outcome;
            return SH_SUCCESS;
        }
    }
    return SH_FAILURE(BUSY, "the queue of effects is full");
}

uint64_t sh_effects_due(const sh_effects_t *effects, uint64_t captured_to)
{
    uint64_t due = SH_NEVER;
    bool running = false;
    bool waiting = false;
    for (size_t i = 0; i < SH_EFFECT_QUEUE; i++) {
        const sh_job_t *job = &effects->jobs[i];
        if (job->outcome && job->unheard > 0 && job->outcome->write.heard_to < captured_to) {
            return 0;
        }
        if (job->outcome) {
            due = sh_min(due, job->started ? job->due : job->order.deadline);
            running = running || job->started;
            waiting = waiting || !job->started;
        }
    }
    return waiting && !running ? sh_min(due, effects->settled_at) : due;
}

uint64_t sh_effects_next_edge(const sh_effects_t *effects)
{
    for (size_t i = 0; i < SH_EFFECT_QUEUE; i++) {
        const sh_job_t *job = &effects->jobs[i];
        if (job->outcome && job->started && !sh_op_writes(job->order.op)) {
            return job->due;
        }
    }
    return SH_NEVER;
}
