#include "backend/durable.h"

#include <stdio.h>

#include "backend/batch.h"
#include "base/clock.h"
#include "resp/write.h"

enum { MOST_RUNS = 5, POLL_MS = 20 };

static struct slice info_at(const struct batch *batch, size_t index)
{
    return resp_peek(batch_reply(batch, index)).text;
}

static int64_t number(struct slice info, const char *name)
{
    return slice_int_or(resp_info_field(info, name), 0);
}

/* A primary that did not answer may have been replaced by the second try. */
static bool read_primaries(struct batch *batch, struct error *err)
{
    for (int tries = 0; tries < 2 && backend_rediscover(batch->backend, err); tries++) {
        batch_clear(batch);
        batch_add_primaries(batch, CALL_REPEATABLE, "INFO replication");
        if (batch_run_checked(batch, "read INFO", err))
            return true;
    }
    return false;
}

/* A node takes a new replication id when it is promoted, and when it restarts. */
static uint64_t lineage_of(const struct batch *batch)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < batch->count; i++)
        sum += digest_quick(resp_info_field(info_at(batch, i), "master_replid"),
                            batch_step(batch, i)->call.node->index);
    return sum;
}

static bool replicas_have(struct slice info, int64_t offset)
{
    for (int64_t i = 0; i < number(info, "connected_slaves"); i++) {
        char name[32];
        snprintf(name, sizeof(name), "slave%lld", (long long)i);
        struct slice line = resp_info_field(info, name);
        if (slice_int_or(resp_pair_field(line, ',', "offset"), offset) < offset)
            return false;
    }
    return true;
}

/* WAIT covers only its own connection's writes. Here it just has the replicas report sooner. */
static bool await_replicas(struct batch *poll, struct node *node, struct slice info,
                           struct error *err)
{
    int64_t offset = number(info, "master_repl_offset");
    int64_t deadline = clock_ms() + poll->backend->options.timeout_ms;
    while (!replicas_have(info, offset)) {
        int64_t replicas = number(info, "connected_slaves");
        if (clock_ms() > deadline)
            return FAIL(err, "a replica of %s is behind; run this again once it has caught up",
                        address_text(&node->address).text);
        if (poll->count)
            loop_sleep(poll->backend->loop, (int64_t)POLL_MS * 1000);
        batch_clear(poll);
        resp_add_command(&batch_add_node(poll, node, CALL_REPEATABLE)->request, "WAIT %i %i",
                         replicas, (int64_t)POLL_MS);
        resp_add_command(&batch_add_node(poll, node, CALL_REPEATABLE)->request, "INFO replication");
        if (!batch_run_checked(poll, "wait for the replicas", err))
            return false;
        info = info_at(poll, 1);
    }
    return true;
}

static bool await_all_replicas(const struct batch *primaries, struct error *err)
{
    struct batch poll;
    bool sound = true;
    batch_init(&poll, primaries->backend, primaries->lane);
    for (size_t i = 0; sound && i < primaries->count; i++) {
        batch_clear(&poll);
        sound =
            await_replicas(&poll, batch_step(primaries, i)->call.node, info_at(primaries, i), err);
    }
    batch_deinit(&poll);
    return sound;
}

bool durable_run(struct backend *backend, bool (*work)(void *context, struct error *),
                 void *context, struct error *err)
{
    struct batch primaries;
    batch_init(&primaries, backend, backend->control);
    bool sound = read_primaries(&primaries, err), steady = false;
    for (int run = 0; sound && !steady; run++) {
        uint64_t lineage = lineage_of(&primaries);
        sound = (run < MOST_RUNS || FAIL(err, "Redis keeps failing over; run this again")) &&
                work(context, err) && read_primaries(&primaries, err) &&
                await_all_replicas(&primaries, err) && read_primaries(&primaries, err);
        steady = sound && lineage_of(&primaries) == lineage;
    }
    batch_deinit(&primaries);
    return sound;
}
