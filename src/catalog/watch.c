#include "catalog/watch.h"

#include "base/clock.h"
#include "base/log.h"
#include "catalog/census.h"
#include "resp/write.h"

enum { POLL_MS = 100, NODES_PER_POLL = 4, PATIENCE_MS = 500, CENSUS_US = 10 * 1000 };

/* The question to one node. A silent node's outlives its round. */
struct watch_query {
    struct call call;
    struct watch *watch;
    struct buf request;
    uint64_t round;
    bool pending;
    bool eligible;      /* its anchor was up before the round began... */
    uint64_t incidents; /* ...and is the same one if this has not changed */
};

static void announce(struct watch *watch)
{
    struct buf suffix = {0};
    buf_printf(&suffix, "@%s.%lld", watch->current->generation, (long long)watch->current->epoch);
    backend_name_anchors(watch->backend, buf_slice(&suffix));
    buf_deinit(&suffix);
}

void watch_release(struct watch *watch, struct catalog *catalog)
{
    if (--catalog->holders)
        return;
    catalog_free(catalog);
    if (--watch->outdated == 0)
        announce(watch);
}

static void adopt(struct watch *watch, struct catalog *catalog)
{
    struct catalog *old = watch->current;
    catalog->serial = old->serial + 1;
    watch->current = watch_hold(catalog);
    watch->known.len = 0;
    catalog_write(catalog, &watch->known);
    watch->outdated++;
    if (watch->on_change)
        watch->on_change(watch->context);
    watch_release(watch, old);
}

/* Changes whenever a tool might have looked for this thread on some primary and not seen it. */
static uint64_t continuity(const struct backend *backend)
{
    uint64_t value = 0;
    VEC_FOREACH (primary, backend->primaries)
        value = value * 1000003 + (*primary)->index * 1009 + (*primary)->incidents + 1;
    return value;
}

static void on_restored(struct batch *batch)
{
    watch_release(CONTAINER_OF(batch, struct watch, restore), batch->owner);
}

static void restore(struct watch *watch)
{
    if (watch->restore.pending)
        return;
    log_warn("a copy of the catalog has vanished from Redis; restoring it");
    batch_rebind(&watch->restore, watch->backend->control, watch->current->serial);
    watch->restore.owner = watch_hold(watch->current);
    store_add_copies(&watch->restore, watch->current);
    batch_start(&watch->restore, on_restored);
}

static void judge(struct watch *watch)
{
    struct watch_round *round = &watch->round;
    struct catalog *found = round->best, *current = watch->current;
    bool complete = round->unanswered == 0 && round->pending == 0;
    bool continuous = continuity(watch->backend) == watch->continuity;
    round->best = NULL;
    if (found == current) {
        if (round->lacking && catalog_has_rules(current, -1))
            restore(watch);
    } else if (found) {
        bool newer =
            found->epoch > current->epoch || strcmp(found->generation, current->generation) != 0;
        if (!catalog_same(found, current) && (newer || complete))
            adopt(watch, found);
        else
            catalog_free(found);
    } else if (!complete) {
        return;
    } else if (continuous && catalog_has_rules(current, -1)) {
        /* No tool deletes rules behind a follower's back, so a FLUSHALL that bypassed keyfold did.
         * Writes acknowledged since then are in buckets, and need their rules. */
        restore(watch);
    } else if (current->generation[0]) {
        struct catalog *left = catalog_salvage(current);
        if (left->rules.count < current->rules.count)
            log_warn("Redis no longer has a catalog; the rules are gone");
        adopt(watch, left);
        if (left->rules.count)
            restore(watch);
    }
    watch->continuity = continuity(watch->backend);
}

static void end_round(struct watch *watch)
{
    struct watch_round *round = &watch->round;
    struct backend *backend = watch->backend;
    if (round->broken.text[0] && !watch->broken.text[0])
        log_warn("%s", round->broken.text);
    if (round->answered)
        backend->embargo = watch->broken = round->broken;
    round->unanswered += round->broken.text[0] != '\0';
    judge(watch);
    round->running = false;
    int64_t polls = 1 + (int64_t)backend->primaries.count / NODES_PER_POLL;
    timer_start(&watch->timer, round->wanted && round->answered ? 0 : POLL_MS * MIN_OF(polls, 10));

    for (size_t i = 0; i < watch->queries.count && round->answered; i++) {
        const struct watch_query *query = watch->queries.items[i];
        struct node *node = backend->nodes.items[i];
        if (query->eligible && query->incidents == node->incidents && !node->admitted)
            backend_admit(node, watch->current->serial);
    }
}

static void consider(struct watch *watch, struct slice json)
{
    struct watch_round *round = &watch->round;
    struct catalog *copy = slice_equal(json, buf_slice(&watch->known))
                               ? watch->current
                               : catalog_parse(json, &round->broken);
    struct catalog *loser = copy;
    if (copy && (!round->best || copy->epoch > round->best->epoch)) {
        loser = round->best;
        round->best = copy;
    }
    if (loser != watch->current)
        catalog_free(loser);
}

static void on_answer(struct call *call, UNUSED enum call_outcome outcome, struct slice reply)
{
    struct watch_query *query = CONTAINER_OF(call, struct watch_query, call);
    struct watch *watch = query->watch;
    struct watch_round *round = &watch->round;
    query->pending = false;
    if (!round->running || query->round != round->number || watch->backend->closing)
        return;
    struct resp_item item = resp_peek(reply);
    bool lasting = resp_is_error_code(reply, "NOPERM") || resp_is_error_code(reply, "WRONGTYPE");
    if (lasting)
        error_set(&round->broken, "cannot read the catalog in Redis (kf:catalog:*): %s",
                  quote(item.text).text);
    else if (item.type == RESP_ERROR && outcome == CALL_REPLIED)
        error_set(&backend_owner(watch->backend, call->slot)->failure, "%s", quote(item.text).text);
    else if (item.type == RESP_STRING)
        consider(watch, item.text);
    round->lacking |= item.type == RESP_NULL && store_has_copy_in(watch->current, call->slot);
    *(item.type == RESP_ERROR && !lasting ? &round->unanswered : &round->answered) += 1;
    if (--round->pending == 0)
        end_round(watch);
}

static void ask(struct watch *watch, struct watch_query *query, int slot)
{
    struct own_key key = catalog_key(slot);
    query->request.len = 0;
    resp_add_command(&query->request, "GET %b", OWN_KEY_SLICE(key));
    query->call = (struct call){.request = buf_slice(&query->request),
                                .slot = slot,
                                .flags = CALL_CONTROL | CALL_REPEATABLE,
                                .done = on_answer};
    query->round = watch->round.number;
    query->pending = true;
    watch->round.pending++;
    backend_send(watch->backend, &query->call);
}

static void begin_round(struct watch *watch)
{
    struct backend *backend = watch->backend;
    watch->round = (struct watch_round){.number = watch->round.number + 1, .running = true};
    for (size_t i = 0; i < backend->nodes.count; i++) {
        struct node *node = backend->nodes.items[i];
        if (i == watch->queries.count)
            VEC_PUSH(watch->queries, mem_new(sizeof(struct watch_query)));
        struct watch_query *query = watch->queries.items[i];
        query->watch = watch;
        query->eligible = link_is_ready(node->anchor) && backend->loop->now_ms >= node->retry_at_ms;
        query->incidents = node->incidents;
        if (node->first_slot != SLOT_ANY && query->pending)
            watch->round.unanswered++;
        else if (node->first_slot != SLOT_ANY)
            ask(watch, query, node->first_slot);
    }
    timer_start(&watch->timer, PATIENCE_MS);
}

static void on_timer(struct timer *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
    if (watch->round.running)
        end_round(watch);
    else if (!watch->backend->closing)
        begin_round(watch);
}

void watch_hurry(struct watch *watch)
{
    if (watch->round.running)
        watch->round.wanted = true;
    else
        begin_round(watch);
}

static void on_gate(void *context)
{
    struct watch *watch = context;
    /* A node that answers with an error, as while it loads, is asked at the usual pace. */
    if (watch->round.running || watch->round.answered)
        watch_hurry(watch);
}

bool watch_refresh(struct watch *watch, struct error *err)
{
    struct backend *backend = watch->backend;
    int64_t deadline = clock_ms() + backend->options.timeout_ms;
    uint64_t first = watch->round.number + 1;
    watch_hurry(watch);
    while (watch->round.number < first || watch->round.running || !watch->round.answered) {
        if (backend->closing)
            return FAIL(err, "cannot read the catalog: shutting down");
        const char *cause = backend->primaries.items[0]->failure.text;
        if (clock_ms() > deadline)
            return FAIL(err, "cannot read the catalog: %s",
                        cause[0] ? cause : "no reply from Redis within the timeout");
        loop_turn(backend->loop);
    }
    *err = watch->broken;
    return !err->text[0];
}

bool watch_init(struct watch *watch, struct backend *backend, struct error *err)
{
    *watch = (struct watch){.backend = backend, .current = watch_hold(catalog_new())};
    watch->current->serial = 1;
    timer_init(&watch->timer, backend->loop, on_timer);
    batch_init(&watch->restore, backend, backend->control);
    backend->gatekeeper = on_gate;
    backend->gatekeeper_context = watch;
    VEC_FOREACH (node, backend->nodes)
        (*node)->admitted = false;
    announce(watch);
    return watch_refresh(watch, err);
}

void watch_deinit(struct watch *watch)
{
    watch->backend->gatekeeper = NULL;
    timer_stop(&watch->timer);
    if (watch->round.best != watch->current)
        catalog_free(watch->round.best);
    catalog_free(watch->current);
    VEC_FOREACH (query, watch->queries) {
        buf_deinit(&(*query)->request);
        free(*query);
    }
    VEC_FREE(watch->queries);
    buf_deinit(&watch->known);
    batch_deinit(&watch->restore);
}

bool watch_await_followers(struct watch *watch, struct error *err)
{
    struct backend *backend = watch->backend;
    struct catalog *wanted = catalog_clone(watch->current);
    struct census census = {0};
    int64_t deadline = clock_ms() + backend->options.timeout_ms;
    bool followed = false;
    while (!followed && census_take(backend, &census, err)) {
        const struct connection *laggard = NULL;
        VEC_FOREACH (connection, census.connections)
            if (connection_is_stale(connection, wanted))
                laggard = connection;
        followed = !laggard;
        if (laggard && clock_ms() > deadline) {
            error_set(
                err,
                "a stale keyfold %s (%s, at %s) has not taken up the new rules; resume or stop it, "
                "or if its machine is gone CLIENT KILL its connections, and run this again",
                slice_is(laggard->role, ROLE_TOOL) ? "tool" : "proxy", quote(laggard->process).text,
                quote(laggard->address).text);
            break;
        }
        if (laggard)
            loop_sleep(backend->loop, CENSUS_US);
    }
    census_deinit(&census);
    catalog_free(wanted);
    return followed;
}

bool watch_publish(struct watch *watch, struct catalog *next, struct error *err)
{
    bool published = store_publish(watch->backend, next, err);
    catalog_free(next);
    return published && watch_refresh(watch, err) && watch_await_followers(watch, err);
}

/* RULE_STATES removes it. */
bool watch_step(struct watch *watch, const char *id, enum rule_state state, struct error *err)
{
    struct catalog *next = catalog_clone(watch->current);
    struct rule *rule = catalog_rule_by_id(next, id);
    if (!rule) {
        catalog_free(next);
        return FAIL(err, "another keyfold has removed the rule meanwhile");
    }
    if (state == RULE_STATES)
        catalog_remove(next, rule);
    else
        rule->state = state;
    return watch_publish(watch, next, err);
}

bool watch_remove(struct watch *watch, const char *id, struct error *err)
{
    if (!watch_step(watch, id, RULE_STATES, err))
        return false;
    struct catalog *last = catalog_clone(watch->current);
    bool sound = last->rules.count || store_erase(watch->backend, last, err);
    catalog_free(last);
    return sound;
}
