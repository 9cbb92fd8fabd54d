#include "persist/keeper.h"

#include "base/clock.h"
#include "base/log.h"
#include "catalog/census.h"
#include "persist/fetcher.h"
#include "persist/flusher.h"
#include "persist/state.h"
#include "persist/walk.h"

enum { BRIEF_MS = 20, START_EVERY_MS = 500, SEARCH_MS = 2000, RACES = 8, RACE_US = 50 * 1000 };

struct keeper {
    struct persist_shared *shared;
    struct upkeep *upkeep;
    struct watch *watch;
    struct timer timer;
    int64_t next_start_ms;
};

static int state_of(const struct keeper *keeper, const struct persist_spec *spec)
{
    const struct rule *rule = catalog_rule_by_id(keeper->watch->current, spec->id);
    return rule ? (int)rule->state : RULE_STATES;
}

static void brief(struct timer *timer)
{
    struct keeper *keeper = CONTAINER_OF(timer, struct keeper, timer);
    timer_start(timer, BRIEF_MS);
    VEC_FOREACH (binding, keeper->shared->bindings) {
        binding->ledger->state = state_of(keeper, binding->spec);
        flusher_brief(binding->flusher, keeper->upkeep);
    }
}

/* Checks */

static struct rule *find_named(const struct catalog *catalog, const char *name)
{
    VEC_FOREACH (rule, catalog->rules)
        if (rule->kind == RULE_PERSIST && strcmp(rule->name, name) == 0)
            return rule;
    return NULL;
}

static bool check_agreement(const struct keeper *keeper, struct error *err)
{
    VEC_FOREACH (rule, keeper->watch->current->rules) {
        const struct persist_spec *spec = NULL;
        if (rule->kind != RULE_PERSIST || rule->state == RULE_ANNOUNCED)
            continue;
        VEC_FOREACH (binding, keeper->shared->bindings)
            spec = strcmp(binding->spec->name, rule->name) == 0 ? binding->spec : spec;
        if (!spec && rule->state != RULE_RETIRED)
            return FAIL(
                err,
                "the rule [persist %s] is in force, and this proxy's configuration lacks it. "
                "Add it, or remove the rule with `keyfold unpersist`",
                quote(slice_of(rule->name)).text);
        if (spec && !spec_agrees(spec, rule, err))
            return false;
    }
    return true;
}

static bool check_policy(struct backend *backend, const struct persist_spec *spec,
                         struct error *err)
{
    struct batch batch;
    batch_init(&batch, backend, backend->control);
    batch_add_primaries(&batch, CALL_REPEATABLE, "INFO memory");
    bool sound = batch_run_checked(&batch, "read the eviction policy", err);
    for (size_t i = 0; sound && i < batch.count; i++) {
        struct slice policy =
            resp_info_field(resp_peek(batch_reply(&batch, i)).text, "maxmemory_policy");
        if (slice_starts(policy, SLICE("allkeys")))
            sound = FAIL(err,
                         "maxmemory-policy is %s, which would evict keys before they are saved. "
                         "Use noeviction or a volatile-* policy",
                         quote(policy).text);
        else if (spec->idle_ms && slice_contains(policy, SLICE("lfu")))
            sound = FAIL(err,
                         "under maxmemory-policy %s, Redis cannot tell how long a key has been "
                         "idle. Use another, or leave out idle",
                         quote(policy).text);
    }
    batch_deinit(&batch);
    return sound;
}

/* An outage of SQL must not keep a proxy from serving all else. */
static bool check_table(const struct keeper *keeper, const struct persist_spec *spec,
                        struct error *err)
{
    struct sql *sql = NULL;
    int state = state_of(keeper, spec);
    /* Only here: were a table that vanishes later made anew, all its keys would read as absent. */
    struct sql_table table = spec->table;
    table.create = spec->create_table;
    enum sql_status status =
        sql_open(&table, keeper->watch->backend->options.timeout_ms, &sql, err);
    if (status == SQL_OK)
        sql_close(sql);
    return status == SQL_OK ||
           (status == SQL_UNREACHABLE && state != RULE_ANNOUNCED && state != RULE_STATES);
}

/* Steps */

static bool announce(struct keeper *keeper, const struct persist_spec *spec, struct error *err)
{
    struct catalog *next = catalog_clone(keeper->watch->current);
    struct rule *draft = find_named(next, spec->name);
    if (draft)
        catalog_remove(next, draft);
    bool taken = catalog_rule_by_id(next, spec->id);
    struct rule rule = {RULE_PERSIST,
                        RULE_ANNOUNCED,
                        .db = (int)spec->redis_db,
                        .pattern = pattern_new(pattern_text(spec->pattern), err),
                        .name = mem_text(spec->name),
                        .definition = mem_text(spec->definition.ptr)};
    memcpy(rule.id, spec->id, sizeof(rule.id));
    VEC_PUSH(next->rules, rule);
    const struct rule *other = catalog_find_overlap(next, &rule);
    if (!other && !taken)
        return watch_publish(keeper->watch, next, err);
    if (other)
        error_set(err, "it overlaps the %s rule '%s', and a key can be under only one%s",
                  rule_kind_name(other), quote(pattern_text(other->pattern)).text,
                  other->kind == RULE_PACK
                      ? ". Run `keyfold pack` with --exclude for this rule's pattern first"
                      : "");
    else
        error_set(err, "by chance it has the id of another rule; give it another name");
    catalog_free(next);
    return false;
}

static bool count_lacking(struct backend *backend, const struct persist_spec *spec, size_t *lacking,
                          struct error *err)
{
    struct census census = {0};
    bool taken = census_take(backend, &census, err);
    *lacking = 0;
    VEC_FOREACH (connection, census.connections)
        *lacking += slice_is(connection->role, ROLE_JANITOR) &&
                    !slice_contains(connection->announced, slice_of(spec->id));
    census_deinit(&census);
    return taken;
}

/* True if it cannot tell in a short time. */
static bool has_older_keys(struct backend *backend, const struct persist_spec *spec)
{
    struct key_walk walk;
    struct error err;
    int64_t give_up_ms = clock_ms() + SEARCH_MS;
    key_walk_init(&walk, (struct site){backend, spec->id, (int)spec->redis_db}, spec->pattern, 0);
    while (!walk.found && !keyscan_finished(&walk.scan) && clock_ms() < give_up_ms)
        walk.found += !key_walk_next(&walk, NULL, SLICE(""), &err);
    bool found = walk.found || !keyscan_finished(&walk.scan);
    key_walk_deinit(&walk);
    return found;
}

static bool start_if_agreed(struct keeper *keeper, const struct persist_spec *spec,
                            struct error *err)
{
    struct backend *backend = keeper->watch->backend;
    size_t lacking;
    if (!count_lacking(backend, spec, &lacking, err))
        return false;
    if (lacking || state_of(keeper, spec) != RULE_ANNOUNCED)
        return true;
    if (!watch_step(keeper->watch, spec->id, RULE_FILLING, err))
        return false;
    log_info("[persist %s] has started", spec->name);
    return has_older_keys(backend, spec) || state_of(keeper, spec) != RULE_FILLING ||
           watch_step(keeper->watch, spec->id, RULE_SETTLED, err);
}

/* Proxies that start together race to publish the same steps. */
static bool put_in_force(struct keeper *keeper, const struct persist_spec *spec, struct error *err)
{
    for (int race = 0; race < RACES; race++) {
        if (!watch_refresh(keeper->watch, err) || !check_agreement(keeper, err))
            return false;
        int64_t epoch = keeper->watch->current->epoch;
        if ((state_of(keeper, spec) != RULE_STATES || announce(keeper, spec, err)) &&
            (state_of(keeper, spec) != RULE_ANNOUNCED || start_if_agreed(keeper, spec, err)))
            return true;
        struct error cause = *err;
        loop_sleep(keeper->watch->backend->loop, RACE_US);
        if (!watch_refresh(keeper->watch, err))
            return false;
        *err = cause;
        if (keeper->watch->current->epoch == epoch)
            break;
    }
    return false;
}

static void explain_state(const struct keeper *keeper, const struct persist_spec *spec)
{
    int state = state_of(keeper, spec);
    if (state == RULE_ANNOUNCED)
        log_warn(
            "[persist %s] starts once every connected proxy has it; until then nothing is saved",
            spec->name);
    else if (state == RULE_FILLING && spec->idle_ms)
        log_warn("[persist %s] evicts no idle key until `keyfold flush --all` has saved those that "
                 "are older than the rule",
                 spec->name);
}

bool persist_keeper_enrol(void *context, struct error *err)
{
    struct keeper *keeper = context;
    struct backend *backend = keeper->watch->backend;
    if (!check_agreement(keeper, err))
        return false;
    VEC_FOREACH (binding, keeper->shared->bindings)
        if (!check_policy(backend, binding->spec, err) || !check_table(keeper, binding->spec, err))
            return FAIL(err, "[persist %s]: %s", binding->spec->name, err->text);
    VEC_FOREACH (binding, keeper->shared->bindings) {
        if (!put_in_force(keeper, binding->spec, err) || !fetcher_start(binding->fetcher, err) ||
            !(binding->flusher = flusher_start(binding->ledger, backend, err)))
            return FAIL(err, "[persist %s]: %s", binding->spec->name, err->text);
        explain_state(keeper, binding->spec);
    }
    if (keeper->shared->bindings.count)
        brief(&keeper->timer);
    return true;
}

void persist_keeper_tend(void *context)
{
    struct keeper *keeper = context;
    struct error err;
    if (!keeper->upkeep->leader || clock_ms() < keeper->next_start_ms)
        return;
    VEC_FOREACH (binding, keeper->shared->bindings)
        if (state_of(keeper, binding->spec) == RULE_ANNOUNCED &&
            !start_if_agreed(keeper, binding->spec, &err) && !keeper->watch->backend->closing)
            log_warn("[persist %s] cannot start: %s", binding->spec->name, err.text);
    keeper->next_start_ms = clock_ms() + START_EVERY_MS;
}

void *persist_keeper_new(void *shared, struct upkeep *upkeep)
{
    struct keeper *keeper = mem_new(sizeof(*keeper));
    *keeper = (struct keeper){shared, upkeep, upkeep->watch, .next_start_ms = 0};
    timer_init(&keeper->timer, upkeep->watch->backend->loop, brief);
    return keeper;
}

void persist_keeper_free(void *context)
{
    struct keeper *keeper = context;
    timer_stop(&keeper->timer);
    VEC_FOREACH (binding, keeper->shared->bindings)
        if (binding->flusher)
            flusher_stop(binding->flusher);
    free(keeper);
}
