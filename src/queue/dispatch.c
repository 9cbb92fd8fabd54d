#include "queue/dispatch.h"

#include <uthash.h>
#include <utlist.h>

#include "queue/courier.h"
#include "queue/haul.h"
#include "queue/lookout.h"
#include "queue/ration.h"
#include "resp/write.h"

enum {
    DRAW_JOBS = 256,
    MOST_DRAWS = 16, /* for one claimer at a time */
    HAUL_BYTES = 8 << 20,
    SHUN_MS = 500,
    DRAW_PATIENCE_MS = 1000, /* on a Cluster, before a claimer turns to other nodes */
    LINGER_MS = 2000,
};

struct claimer {
    struct claimer *prev, *next;
    struct dispatcher *dispatcher;
    struct job *job;
    struct claim claim;
    int64_t came_ms;
    uint64_t round; /* the first to begin after it came */
    size_t draws;   /* in flight */
    bool leaving;
    struct haul haul;
    struct buf error;
};

/* One run of the script. */
struct draw {
    struct call call;
    struct draw *prev, *next;
    struct dispatcher *dispatcher;
    struct claimer *claimer; /* NULL once it has gone or given up */
    size_t partition;
    int64_t count, sent_ms;
    char token[RECEIPT_TOKEN_LEN + 1];
    struct buf request;
};

struct dispatcher {
    UT_hash_handle hh;
    struct dispatcher **table;
    struct buf key; /* the rule's id, the database, and the name */
    struct watch *watch;
    struct rule rule; /* its id and slots, since claimers outlive catalogs */
    struct queue queue;
    struct lane *lane;
    struct lookout lookout;
    struct ration ration;
    struct claimer *claimers;
    struct draw *draws;
    struct timer timer;
    struct task pump;
    int64_t used_ms;
};

static int64_t now_of(const struct dispatcher *dispatcher)
{
    return dispatcher->timer.loop->now_ms;
}

static void pump_soon(struct dispatcher *dispatcher)
{
    loop_defer(dispatcher->timer.loop, &dispatcher->pump, TASK_EARLY);
}

/* Drawing */

static void draw_free(struct draw *draw)
{
    DL_DELETE(draw->dispatcher->draws, draw);
    pump_soon(draw->dispatcher);
    buf_deinit(&draw->request);
    free(draw);
}

/* If it failed, the jobs come again after their lease. */
static void on_undone(struct call *call, UNUSED enum call_outcome outcome,
                      UNUSED struct slice reply)
{
    draw_free(CONTAINER_OF(call, struct draw, call));
}

/* `jobs` is as for haul_add(). */
static void undo(struct draw *draw, struct slice jobs, size_t count)
{
    struct buf *out = &draw->request;
    out->len = 0;
    partition_begin(out, &queue_scripts.unclaim, &draw->dispatcher->queue, draw->call.slot,
                    1 + 2 * count);
    resp_add_text(out, draw->token);
    while (jobs.len) {
        buf_add(out, resp_take(&jobs));
        resp_next(&jobs);
        resp_next(&jobs);
        buf_add(out, resp_take(&jobs));
    }
    partition_end(out);
    draw->call.request = buf_slice(out);
    draw->call.flags = CALL_REPEATABLE;
    draw->call.script = &queue_scripts.unclaim;
    draw->call.done = on_undone;
    backend_send(draw->dispatcher->watch->backend, &draw->call);
}

static void on_drawn(struct call *call, enum call_outcome outcome, struct slice reply)
{
    struct draw *draw = CONTAINER_OF(call, struct draw, call);
    struct dispatcher *dispatcher = draw->dispatcher;
    struct claimer *claimer = draw->claimer;
    struct outlook *outlook = &dispatcher->lookout.outlooks[draw->partition];
    struct slice jobs = reply;
    struct resp_item head = resp_next(&jobs);
    outlook->busy = false;
    if (head.type == RESP_ARRAY) {
        struct resp_item wait = resp_next(&jobs);
        outlook->due_ms = wait.type == RESP_INT ? now_of(dispatcher) + wait.number : INT64_MAX;
        if (claimer)
            draw->count -= (int64_t)haul_add(&claimer->haul, slice_of(draw->token), jobs);
    } else if (outcome != CALL_REPLIED) {
        outlook->shunned_until_ms = now_of(dispatcher) + SHUN_MS;
    } else if (claimer) {
        /* One node's MISCONF, say, must not keep the next claimer from the other nodes. */
        outlook->shunned_until_ms =
            dispatcher->watch->backend->cluster ? now_of(dispatcher) + SHUN_MS : 0;
        buf_set(&claimer->error, reply);
        claimer->leaving = true;
    }
    if (claimer)
        claimer->draws--;
    ration_give_back(&dispatcher->ration, draw->count);
    if (!claimer && jobs.len)
        undo(draw, jobs, (size_t)head.number / 4);
    else
        draw_free(draw);
}

static void start_draw(struct claimer *claimer, size_t partition, int64_t count)
{
    struct dispatcher *dispatcher = claimer->dispatcher;
    struct draw *draw = mem_new(sizeof(*draw));
    int slot = dispatcher->rule.slots.items[partition];
    *draw = (struct draw){.dispatcher = dispatcher,
                          .claimer = claimer,
                          .partition = partition,
                          .count = count,
                          .sent_ms = now_of(dispatcher)};
    random_name(draw->token, RECEIPT_TOKEN_LEN);
    partition_begin(&draw->request, &queue_scripts.claim, &dispatcher->queue, slot, 3);
    resp_add_bulk_int(&draw->request, count);
    resp_add_bulk_int(&draw->request, claimer->claim.lease_ms);
    resp_add_text(&draw->request, draw->token);
    partition_end(&draw->request);
    draw->call = (struct call){.request = buf_slice(&draw->request),
                               .lane = dispatcher->lane,
                               .slot = slot,
                               .flags = CALL_HASTY,
                               .script = &queue_scripts.claim,
                               .done = on_drawn};
    claimer->draws++;
    dispatcher->lookout.outlooks[partition].busy = true;
    DL_APPEND(dispatcher->draws, draw);
    backend_send(dispatcher->watch->backend, &draw->call);
}

/* The partitions as they stand now. */
struct prospect {
    size_t due, oldest; /* how many can be drawn from, and the first of them */
    bool contested;     /* another is due, but being drawn from */
    int64_t next_ms;    /* when one more will be due */
};

static struct prospect survey(const struct dispatcher *dispatcher)
{
    const struct outlook *outlooks = dispatcher->lookout.outlooks;
    struct prospect prospect = {.next_ms = INT64_MAX};
    for (size_t i = 0; i < dispatcher->rule.slots.count; i++) {
        int64_t from_ms = MAX_OF(outlooks[i].due_ms, outlooks[i].shunned_until_ms);
        if (from_ms > now_of(dispatcher))
            prospect.next_ms = MIN_OF(prospect.next_ms, from_ms);
        else if (outlooks[i].busy)
            prospect.contested = true;
        else if (!prospect.due++ || outlooks[i].due_ms < outlooks[prospect.oldest].due_ms)
            prospect.oldest = i;
    }
    return prospect;
}

static int64_t wanted_by(const struct claimer *claimer)
{
    size_t jobs = claimer->haul.jobs.count, bytes = claimer->haul.bytes.len;
    if (claimer->leaving || bytes >= HAUL_BYTES)
        return 0;
    /* Draws run side by side, so it asks for no more than would fit if the rest are like these. */
    int64_t room = jobs ? (int64_t)((HAUL_BYTES - bytes) * jobs / bytes) + 1 : INT64_MAX;
    return MIN_OF(claimer->claim.count - (int64_t)jobs, room);
}

/* One partition is asked for all at first, which a backlog can give. After that several share what
 * is still wanted. */
static void start_draws(struct claimer *claimer, struct prospect *prospect)
{
    struct dispatcher *dispatcher = claimer->dispatcher;
    int64_t left = ration_take(&dispatcher->ration, wanted_by(claimer));
    int64_t ways = claimer->haul.jobs.count ? (int64_t)MIN_OF(prospect->due, MOST_DRAWS) : 1;
    for (; ways && left; ways--) {
        int64_t count = MIN_OF((left + ways - 1) / ways, DRAW_JOBS);
        start_draw(claimer, prospect->oldest, count);
        left -= count;
        *prospect = survey(dispatcher);
    }
    ration_give_back(&dispatcher->ration, left);
}

static void abandon(struct draw *draw)
{
    draw->claimer->draws--;
    draw->claimer = NULL;
}

static void abandon_slow_draws(struct dispatcher *dispatcher)
{
    struct draw *draw;
    DL_FOREACH (dispatcher->draws, draw) {
        if (now_of(dispatcher) - draw->sent_ms < DRAW_PATIENCE_MS ||
            !dispatcher->watch->backend->cluster)
            break;
        dispatcher->lookout.outlooks[draw->partition].due_ms = INT64_MAX;
        if (draw->claimer)
            abandon(draw);
    }
}

/* Claimers */

static void conclude(struct claimer *claimer, enum job_end end)
{
    struct job *job = claimer->job;
    if (claimer->error.len && !claimer->haul.jobs.count)
        buf_add(&job->reply, buf_slice(&claimer->error));
    else if (end == JOB_DONE)
        haul_write(&claimer->haul, &job->reply);
    DL_DELETE(claimer->dispatcher->claimers, claimer);
    haul_deinit(&claimer->haul);
    buf_deinit(&claimer->error);
    free(claimer);
    job->end(job, end);
}

/* Returns when the claimer next needs looking at, though nothing should happen. It may end it. */
static int64_t serve(struct claimer *claimer, struct prospect *prospect, bool *needs_round)
{
    struct dispatcher *dispatcher = claimer->dispatcher;
    const struct lookout *lookout = &dispatcher->lookout;
    int64_t waited_ms = now_of(dispatcher) - claimer->came_ms;
    bool has_jobs = claimer->haul.jobs.count;
    if (!claimer->draws && wanted_by(claimer) && prospect->due)
        start_draws(claimer, prospect);
    if (claimer->draws)
        return INT64_MAX;
    if (wanted_by(claimer)) {
        /* Only a round that began after it came can show that there is nothing more. */
        *needs_round |= lookout->begun < claimer->round;
        if (lookout->ended < claimer->round ||
            (!has_jobs && (prospect->contested || dispatcher->ration.batch.pending)))
            return INT64_MAX;
        int64_t patience_ms = claimer->claim.block_ms;
        if (lookout->failure.len)
            patience_ms = MAX_OF(patience_ms, dispatcher->watch->backend->options.timeout_ms);
        if (!has_jobs && waited_ms <= patience_ms && patience_ms &&
            !dispatcher->watch->backend->closing)
            return patience_ms == INT64_MAX ? INT64_MAX : claimer->came_ms + patience_ms + 1;
        buf_set(&claimer->error, buf_slice(&lookout->failure));
    }
    conclude(claimer, JOB_DONE);
    return INT64_MAX;
}

static void dispatcher_free(struct dispatcher *dispatcher)
{
    HASH_DELETE(hh, *dispatcher->table, dispatcher);
    timer_stop(&dispatcher->timer);
    lookout_deinit(&dispatcher->lookout);
    ration_deinit(&dispatcher->ration);
    lane_unref(dispatcher->lane);
    VEC_FREE(dispatcher->rule.slots);
    buf_deinit(&dispatcher->key);
    free(dispatcher);
}

static void pump(struct task *task)
{
    struct dispatcher *dispatcher = CONTAINER_OF(task, struct dispatcher, pump);
    struct claimer *claimer, *next;
    int64_t now = now_of(dispatcher), wake_ms = now + LINGER_MS;
    bool needs_round = false;
    /* Redis has lost the catalog, and the queues with it. */
    bool gone = !catalog_rule_by_id(dispatcher->watch->current, dispatcher->rule.id);
    abandon_slow_draws(dispatcher);
    struct prospect prospect = survey(dispatcher);
    DL_FOREACH_SAFE (dispatcher->claimers, claimer, next) {
        int64_t at_ms = INT64_MAX;
        if (gone && !claimer->draws && !claimer->haul.jobs.count && !claimer->leaving)
            conclude(claimer, JOB_STALE);
        else
            at_ms = serve(claimer, &prospect, &needs_round);
        wake_ms = MIN_OF(wake_ms, at_ms);
        dispatcher->used_ms = now;
    }
    if (dispatcher->claimers) {
        uint64_t ended = dispatcher->lookout.ended;
        int64_t round_ms = lookout_tick(&dispatcher->lookout, needs_round);
        wake_ms = MIN_OF(MIN_OF(wake_ms, round_ms),
                         ended < dispatcher->lookout.ended ? now : prospect.next_ms);
        if (dispatcher->ration.next_ms > now)
            wake_ms = MIN_OF(wake_ms, dispatcher->ration.next_ms);
    }
    timer_start(&dispatcher->timer, MAX_OF(wake_ms - now, 0));
}

static void on_timer(struct timer *timer)
{
    struct dispatcher *dispatcher = CONTAINER_OF(timer, struct dispatcher, timer);
    if (dispatcher->claimers || dispatcher->draws || dispatcher->lookout.in_flight ||
        dispatcher->ration.batch.pending || dispatcher->pump.queued ||
        now_of(dispatcher) - dispatcher->used_ms < LINGER_MS)
        pump_soon(dispatcher);
    else
        dispatcher_free(dispatcher);
}

static void on_outlook(struct lookout *lookout)
{
    pump_soon(CONTAINER_OF(lookout, struct dispatcher, lookout));
}

static void on_ration(struct ration *ration)
{
    pump_soon(CONTAINER_OF(ration, struct dispatcher, ration));
}

static struct dispatcher *dispatcher_new(struct dispatcher **table, struct watch *watch,
                                         const struct queue *queue, int db, struct slice key)
{
    struct dispatcher *dispatcher = mem_new(sizeof(*dispatcher));
    *dispatcher =
        (struct dispatcher){.table = table,
                            .watch = watch,
                            .pump.run = pump,
                            .lane = lane_ref(backend_own_lane(watch->backend, db, false))};
    buf_add(&dispatcher->key, key);
    memcpy(dispatcher->rule.id, queue->rule->id, sizeof(dispatcher->rule.id));
    VEC_FOREACH (slot, queue->rule->slots)
        VEC_PUSH(dispatcher->rule.slots, *slot);
    dispatcher->queue = (struct queue){
        &dispatcher->rule, slice_from(buf_slice(&dispatcher->key), key.len - queue->name.len),
        queue->policy};
    lookout_init(&dispatcher->lookout, watch->backend, dispatcher->lane, &dispatcher->queue,
                 on_outlook);
    ration_init(&dispatcher->ration, watch->backend, dispatcher->lane, &dispatcher->queue,
                on_ration);
    timer_init(&dispatcher->timer, watch->backend->loop, on_timer);
    HASH_ADD_KEYPTR(hh, *table, dispatcher->key.ptr, dispatcher->key.len, dispatcher);
    return dispatcher;
}

struct claimer *dispatch_claim(struct dispatcher **dispatchers, struct watch *watch,
                               const struct queue *queue, struct claim claim, struct job *job)
{
    struct dispatcher *dispatcher;
    job->out.len = 0;
    buf_printf(&job->out, "%s %d ", queue->rule->id, job->lane->db);
    buf_add(&job->out, queue->name);
    HASH_FIND(hh, *dispatchers, job->out.ptr, job->out.len, dispatcher);
    if (!dispatcher)
        dispatcher = dispatcher_new(dispatchers, watch, queue, job->lane->db, buf_slice(&job->out));
    struct claimer *claimer = mem_new(sizeof(*claimer));
    *claimer = (struct claimer){.dispatcher = dispatcher,
                                .job = job,
                                .claim = claim,
                                .came_ms = now_of(dispatcher),
                                .round = dispatcher->lookout.begun + 1};
    DL_APPEND(dispatcher->claimers, claimer);
    pump_soon(dispatcher);
    return claimer;
}

void dispatch_interrupt(struct claimer *claimer, const char *how)
{
    struct draw *draw;
    if (how && strcmp(how, "ERROR") == 0) {
        /* The proxy may be about to stop, and then only its client can take what is on its way. */
        buf_set(&claimer->error, SLICE("-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n"));
    } else {
        DL_FOREACH (claimer->dispatcher->draws, draw)
            if (draw->claimer == claimer)
                abandon(draw);
    }
    claimer->leaving = true;
    pump_soon(claimer->dispatcher);
}

void dispatch_free_all(struct dispatcher **dispatchers)
{
    struct dispatcher *dispatcher, *next;
    HASH_ITER (hh, *dispatchers, dispatcher, next)
        dispatcher_free(dispatcher);
}
