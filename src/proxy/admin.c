#include "proxy/admin.h"

#include "proxy/discovery.h"
#include "resp/write.h"

extern const char lua_proxy_nudge[];
static struct script nudge_script;

__attribute__((constructor)) static void init_scripts(void)
{
    script_init(&nudge_script, "allow-oom", lua_proxy_nudge);
}

struct batch *admin_to_primaries(struct request *request, unsigned flags)
{
    struct batch *batch = request_batch(request, request->job.lane);
    VEC_FOREACH (primary, batch->backend->primaries) {
        /* A lone server's successor is as good as it is. */
        struct step *step = batch->backend->cluster ? batch_add_node(batch, *primary, flags)
                                                    : batch_add(batch, SLOT_ANY, flags);
        buf_add(&step->request, buf_slice(&request->job.request.raw));
    }
    return batch;
}

struct slice admin_verdict(const struct batch *batch)
{
    struct slice error = batch_first_error(batch);
    return error.len ? error : batch_reply(batch, 0);
}

static void on_fanout(struct batch *batch)
{
    struct request *request = batch->owner;
    enum command_merge merge = request->job.command->merge;
    struct slice reply = admin_verdict(batch);
    int64_t sum = 0, least = INT64_MAX;
    for (size_t i = 0; i < batch->count; i++) {
        struct resp_item item = resp_peek(batch_reply(batch, i));
        sum += item.number;
        least = MIN_OF(least, item.number);
        if (merge == MERGE_ANY_SUCCESS && item.type != RESP_ERROR)
            reply = batch_reply(batch, i);
    }
    if (resp_peek(reply).type == RESP_INT && (merge == MERGE_SUM || merge == MERGE_MIN)) {
        resp_add_int(&request->job.reply, merge == MERGE_SUM ? sum : least);
        request_finish(request);
    } else {
        request_reply(request, reply);
    }
}

void admin_fanout(struct request *request)
{
    batch_start(admin_to_primaries(request, 0), on_fanout);
}

void admin_interrupt(struct request *request)
{
    /* A busy server refuses SELECT. */
    request_move_to(request, 0);
    batch_start(admin_to_primaries(request, CALL_PRIVATE), on_fanout);
}

/* Cluster-mode clients check INFO before they ask for the slots. */
static void on_info(struct call *call, enum call_outcome outcome, struct slice reply)
{
    struct request *request = CONTAINER_OF(call, struct request, job.call);
    if (resp_is_error(reply) || !discovery_is_on(request_worker(request))) {
        request_conclude(request, outcome, reply);
        return;
    }
    struct buf *out = &request->job.out;
    out->len = 0;
    for (struct slice text = resp_peek(reply).text; text.len;) {
        struct slice line = slice_split(&text, '\n'), value = line, name = slice_split(&value, ':');
        if (slice_is(name, "cluster_enabled"))
            buf_add(out, SLICE("cluster_enabled:1\r"));
        else if (slice_is(name, "redis_mode") || slice_is(name, "server_mode"))
            buf_printf(out, "%.*s:cluster\r", SLICE_ARG(name));
        else
            buf_add(out, line);
        buf_add_byte(out, '\n');
    }
    resp_add_verbatim(&request->job.reply, buf_slice(out), request->job.lane->resp3);
    request_finish(request);
}

void admin_info(struct request *request)
{
    request_send(request, buf_slice(&request->job.request.raw), NULL, on_info);
}

const char *admin_objection(const struct request *request)
{
    const char *objection = NULL;
    VEC_FOREACH (rule, request->job.catalog->rules)
        for (size_t i = 2;
             i + 1 < request_arg_count(request) && rule->state != RULE_RETIRED && !objection;
             i += 2)
            objection = features[rule->kind]->objection(
                request_worker(request)->server->shared[rule->kind], request_arg(request, i),
                request_arg(request, i + 1));
    return objection;
}

void admin_config_set(struct request *request)
{
    const char *objection = admin_objection(request);
    if (objection)
        request_fail(request, "ERR keyfold: CONFIG SET refused: %s", objection);
    else
        admin_fanout(request);
}

/* Shard channels */

static void on_channels(struct batch *batch)
{
    struct request *request = batch->owner;
    struct buf *out = &request->job.reply;
    struct slice error = batch_first_error(batch);
    int64_t count = 0;
    for (size_t i = 0; i < batch->count; i++)
        count += resp_peek(batch_reply(batch, i)).number;
    resp_add_array(out, (size_t)count);
    for (size_t i = 0; i < batch->count; i++) {
        struct slice reply = batch_reply(batch, i);
        resp_next(&reply);
        buf_add(out, reply);
    }
    if (error.len)
        buf_set(out, error);
    request_finish(request);
}

void admin_shard_channels(struct request *request)
{
    struct batch *batch = admin_to_primaries(request, CALL_REPEATABLE);
    if (request_is(request, "pubsub|shardnumsub")) {
        batch_clear(batch);
        for (size_t i = 2; i < request_arg_count(request); i++)
            resp_add_command(
                &batch_add(batch, slot_of(request_arg(request, i)), CALL_REPEATABLE)->request,
                "PUBSUB SHARDNUMSUB %b", request_arg(request, i));
    }
    batch_start(batch, on_channels);
}

/* WAIT */

static void on_waited(struct batch *batch)
{
    struct request *request = batch->owner;
    int64_t least[] = {INT64_MAX, INT64_MAX};
    size_t width = request_is(request, "wait") ? 1 : 2;
    request->client->profile.blocked = false;
    for (size_t i = 0; i < batch->count; i++) {
        struct slice reply = batch_reply(batch, i);
        if (batch_step(batch, i)->call.more_replies && !resp_is_error(reply))
            resp_take(&reply);
        if (resp_is_error(reply)) {
            request_reply(request, resp_take(&reply));
            return;
        }
        if (width > 1)
            resp_next(&reply);
        for (size_t n = 0; n < width; n++) {
            int64_t count = resp_next(&reply).number;
            least[n] = MIN_OF(least[n], count);
        }
    }
    if (width > 1)
        resp_add_array(&request->job.reply, width);
    for (size_t n = 0; n < width; n++)
        resp_add_int(&request->job.reply, least[n]);
    request_finish(request);
}

/* A random one, so that trying again avoids a slot that is in migration. */
static int some_slot_of(const struct node *node)
{
    int start = (int)(random_u64() % SLOT_COUNT);
    for (int i = 0; i < SLOT_COUNT; i++)
        if (node->backend->owners[(start + i) % SLOT_COUNT] == node)
            return (start + i) % SLOT_COUNT;
    return SLOT_ANY;
}

static void add_nudge(struct batch *batch, struct node *node)
{
    int slot = some_slot_of(node);
    if (slot == SLOT_ANY)
        return;
    struct own_key key = own_key("wait", slot);
    struct step *step = batch_add_node(batch, node, CALL_BLOCKING);
    step->call.more_replies = 1;
    resp_add_command(&step->request, "EVAL %b 1 %b 1", buf_slice(&nudge_script.body),
                     OWN_KEY_SLICE(key));
}

void admin_wait(struct request *request)
{
    struct client *client = request->client;
    struct batch *batch = request_batch(request, request->job.own_lane);
    uint64_t elsewhere = client->written_nodes;
    VEC_FOREACH (primary, batch->backend->primaries)
        elsewhere &= ~(UINT64_C(1) << (*primary)->index % 64);
    /* If a node that it wrote to has been replaced, any primary may be the successor. */
    VEC_FOREACH (primary, batch->backend->primaries)
        if (elsewhere || (client->written_nodes >> (*primary)->index % 64 & 1))
            add_nudge(batch, *primary);
    if (batch->count == 0)
        batch_add(batch, SLOT_ANY, CALL_BLOCKING);
    for (size_t i = 0; i < batch->count; i++)
        buf_add(&batch_step(batch, i)->request, buf_slice(&request->job.request.raw));
    if (request_begin_blocking(request))
        batch_start(batch, on_waited);
}
