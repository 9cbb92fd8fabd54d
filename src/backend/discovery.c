/* Finding the primaries, and keeping up with them: from CLUSTER NODES, or from Sentinel. */
#include <stdlib.h>

#include "backend/batch.h"
#include "backend/internal.h"
#include "backend/topology.h"
#include "base/log.h"
#include "resp/write.h"

enum { URGENT_MS = 50, CLUSTER_POLL_MS = 1000, SENTINEL_POLL_MS = 200 };

static int by_address(const void *a, const void *b)
{
    const struct address *x = &(*(struct node *const *)a)->address;
    const struct address *y = &(*(struct node *const *)b)->address;
    int order = strcmp(x->host, y->host);
    return order ? order : x->port - y->port;
}

static void list_primaries(struct backend *backend)
{
    VEC_FOREACH (node, backend->nodes)
        (*node)->first_slot = SLOT_ANY;
    for (int slot = SLOT_COUNT - 1; slot >= 0; slot--)
        if (backend->owners[slot])
            backend->owners[slot]->first_slot = slot;
    backend->primaries.count = 0;
    VEC_FOREACH (node, backend->nodes)
        if ((*node)->primary)
            VEC_PUSH(backend->primaries, *node);
    qsort(backend->primaries.items, backend->primaries.count, sizeof(struct node *), by_address);
}

static void set_sole_primary(struct backend *backend, struct node *primary)
{
    VEC_FOREACH (node, backend->nodes)
        (*node)->primary = *node == primary;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        backend->owners[slot] = primary;
    list_primaries(backend);
}

static void apply_member(struct node *node, const struct member *member)
{
    bool has_slots = slot_set_first(&member->slots) != SLOT_ANY;
    node->hostname = member->hostname;
    if (member->hostname.host[0])
        node->tls_name = member->hostname;
    node->primary = member->primary && (has_slots || !(member->failed || member->disconnected));
    /* Its replica has taken over, so there is no point in waiting for its replies. */
    if (member->failed && !has_slots && !member->myself)
        node_close_links(node, "it failed over");
    for (int slot = 0; has_slots && slot < SLOT_COUNT; slot++)
        if (slot_set_has(&member->slots, slot))
            node->backend->owners[slot] = node;
}

static bool apply_topology(struct node *source, struct slice reply, struct error *err)
{
    struct backend *backend = source->backend;
    struct topology topology;
    if (resp_is_error(reply))
        return FAIL(err, "CLUSTER NODES: %s", quote(resp_peek(reply).text).text);
    bool parsed = topology_parse(resp_peek(reply).text, &topology, err), serves = false;
    VEC_FOREACH (member, topology.members)
        serves |= parsed && member->primary && slot_set_first(&member->slots) != SLOT_ANY;
    if (serves) {
        VEC_FOREACH (node, backend->nodes)
            (*node)->primary = false;
        VEC_FOREACH (member, topology.members)
            apply_member(member->address.host[0] ? node_at(backend, &member->address) : source,
                         member);
        list_primaries(backend);
    }
    topology_deinit(&topology);
    return serves || (parsed && FAIL(err, "the Cluster has no slots assigned"));
}

/* `reply` answers SENTINEL MASTER and SENTINEL GET-MASTER-ADDR-BY-NAME. */
static bool apply_sentinel(struct backend *backend, struct slice reply, struct error *err)
{
    struct slice facts = resp_take(&reply);
    if (resp_is_error(facts))
        return FAIL(err, "Sentinel, asked for '%s': %s",
                    quote(slice_of(backend->options.target->sentinel_name)).text,
                    quote(resp_peek(facts).text).text);
    int64_t epoch = slice_int_or(resp_peek(resp_map_get(facts, "config-epoch")).text, 0);
    resp_next(&reply);
    struct slice host = resp_next(&reply).text, port = resp_next(&reply).text;
    struct buf text = {0};
    struct address address;
    buf_printf(&text, "%.*s:%.*s", SLICE_ARG(host), SLICE_ARG(port));
    bool valid = host.len && address_parse_redis(buf_slice(&text), &address);
    buf_deinit(&text);
    if (!valid)
        return FAIL(err, "Sentinel gave no address for the primary");

    /* Sentinels learn of a failover one by one. A lower epoch counts only if they were reset. */
    struct node *old = backend->owners[0];
    if (old && epoch <= backend->discovery.epoch && link_is_ready(old->anchor))
        return true;
    backend->discovery.epoch = epoch;
    struct node *node = node_at(backend, &address);
    if (old && node != old) {
        log_info("Sentinel names %s as the primary", address_text(&address).text);
        /* A live one answers what it has been sent; a silent one is not waited for. */
        if (old->anchor && old->anchor->calls.first &&
            backend->loop->now_ms - old->anchor->heard_ms > CLUSTER_POLL_MS)
            node_close_links(old, "it failed over");
    }
    if (node != old)
        set_sole_primary(backend, node);
    return true;
}

static bool apply(struct node *source, struct slice reply, struct error *err)
{
    struct backend *backend = source->backend;
    return backend->sentinel ? apply_sentinel(backend, reply, err)
                             : apply_topology(source, reply, err);
}

static void on_probe(struct call *call, enum call_outcome outcome, struct slice reply)
{
    struct node *node = CONTAINER_OF(call, struct node, probe);
    struct error err;
    node->probing = false;
    if (outcome == CALL_REPLIED && !resp_is_error_code(reply, "LOADING") &&
        !apply(node, reply, &err))
        log_warn("%s: %s", address_text(&node->address).text, err.text);
}

/* The next node in turn that is neither silent nor being left alone. Replicas are asked only
 * when something is wrong: they may be all that is left. */
static struct node *next_informant(struct backend *backend)
{
    struct discovery *discovery = &backend->discovery;
    size_t count = backend->sentinel ? discovery->sentinels.count : backend->nodes.count;
    struct node **nodes = backend->sentinel ? discovery->sentinels.items : backend->nodes.items;
    bool troubled = false;
    VEC_FOREACH (primary, backend->primaries)
        troubled |= !(*primary)->admitted || (*primary)->probing;
    for (size_t i = 0; i < count; i++) {
        struct node *node = nodes[discovery->turn++ % count];
        if (!node->probing && backend->loop->now_ms >= node->retry_at_ms &&
            (backend->sentinel || node->primary || troubled))
            return node;
    }
    return NULL;
}

void discovery_tick(struct backend *backend)
{
    struct discovery *discovery = &backend->discovery;
    int64_t interval = discovery->urgent  ? URGENT_MS
                       : backend->cluster ? CLUSTER_POLL_MS
                                          : SENTINEL_POLL_MS;
    if (!backend->connected || backend->closing || !discovery->question.len ||
        backend->loop->now_ms - discovery->asked_ms < interval)
        return;
    struct node *node = next_informant(backend);
    if (!node)
        return;
    discovery->asked_ms = backend->loop->now_ms;
    discovery->urgent = false;
    node->probing = true;
    node->probe = (struct call){
        .request = buf_slice(&discovery->question),
        .more_replies = backend->sentinel ? 1 : 0,
        .node = node,
        .flags = CALL_CONTROL | CALL_REPEATABLE,
        .done = on_probe,
    };
    backend_send(backend, &node->probe);
}

void backend_suspect(struct backend *backend)
{
    backend->discovery.urgent = true;
}

bool backend_on_hello(struct link *link, struct slice reply)
{
    struct backend *backend = link->node->backend;
    if (link->lane == backend->sentinel)
        return true;
    if (backend->sentinel && link->node->primary &&
        !slice_is(resp_peek(resp_map_get(reply, "role")).text, "master")) {
        conn_close(&link->conn, "it is not the primary");
        return false;
    }
    if (link->node->primary || !backend->connected)
        buf_set(&backend->hello, reply);
    return true;
}

void backend_on_ready(struct link *link)
{
    struct node *node = link->node;
    if (link->use == LINK_ANCHOR && node->backend->connected &&
        (node->primary || node->waiting.first))
        node_seek_admission(node);
}

/* Sends one request on a node's anchor and waits. The reply lasts as long as the batch. */
static bool ask(struct batch *batch, struct node *node, struct slice request, struct slice *reply,
                struct error *err)
{
    batch_clear(batch);
    struct step *step = batch_add_node(batch, node, CALL_CONTROL | CALL_REPEATABLE);
    buf_add(&step->request, request);
    step->call.more_replies = node->sentinel;
    batch_run(batch);
    *reply = buf_slice(&step->reply);
    return step->outcome == CALL_REPLIED || FAIL(err, "cannot reach %s", node->failure.text);
}

static bool ask_topology(struct batch *batch, struct node *node, struct error *err)
{
    struct slice reply;
    return ask(batch, node, buf_slice(&node->backend->discovery.question), &reply, err) &&
           apply(node, reply, err);
}

static bool start_from_seed(struct batch *batch, struct node *seed, struct error *err)
{
    struct backend *backend = seed->backend;
    struct slice reply;
    if (backend->sentinel)
        return ask_topology(batch, seed, err) &&
               ask(batch, backend->owners[0], SLICE("PING\r\n"), &reply, err);
    if (!ask(batch, seed, SLICE("PING\r\n"), &reply, err))
        return false;
    struct slice mode = resp_peek(resp_map_get(buf_slice(&backend->hello), "mode")).text;
    if (slice_is(mode, "sentinel"))
        return FAIL(err, "%s is a Sentinel: use redis+sentinel://HOST:PORT/NAME",
                    address_text(&seed->address).text);
    backend->cluster = slice_is(mode, "cluster");
    if (!backend->cluster) {
        set_sole_primary(backend, seed);
        return true;
    }
    backend->discovery.question.len = 0;
    resp_add_command(&backend->discovery.question, "CLUSTER NODES");
    return ask_topology(batch, seed, err);
}

bool discovery_start(struct backend *backend, struct error *err)
{
    const struct target *target = backend->options.target;
    struct discovery *discovery = &backend->discovery;
    if (backend->sentinel) {
        resp_add_command(&discovery->question, "SENTINEL MASTER %s", target->sentinel_name);
        resp_add_command(&discovery->question, "SENTINEL GET-MASTER-ADDR-BY-NAME %s",
                         target->sentinel_name);
        VEC_FOREACH (seed, target->seeds) {
            struct node *sentinel = node_new(backend, seed);
            sentinel->sentinel = true;
            VEC_PUSH(discovery->sentinels, sentinel);
        }
    }
    struct batch batch;
    batch_init(&batch, backend, backend->control);
    for (size_t i = 0; i < target->seeds.count && !backend->connected; i++) {
        struct node *seed = backend->sentinel ? discovery->sentinels.items[i]
                                              : node_at(backend, &target->seeds.items[i]);
        backend->connected = start_from_seed(&batch, seed, err);
    }
    batch_deinit(&batch);
    return backend->connected;
}

bool backend_rediscover(struct backend *backend, struct error *err)
{
    struct batch batch;
    bool known = !backend->cluster;
    batch_init(&batch, backend, backend->control);
    /* Those that are known to be up come first. */
    for (int admitted = 1; admitted >= 0; admitted--)
        for (size_t i = 0; i < backend->nodes.count && !known; i++)
            if (backend->nodes.items[i]->admitted == admitted)
                known = ask_topology(&batch, backend->nodes.items[i], err);
    batch_deinit(&batch);
    return known;
}
