#include "proxy/hold.h"

#include <utlist.h>

enum { SHORTEST_LEASE_MS = 60 * 1000, TIMEOUTS_PER_LEASE = 6, RENEWALS_PER_LEASE = 3 };

struct held_key {
    struct pin pin; /* its rule is NULL if the key is plain */
    char rule[RULE_ID_LEN + 1];
};

struct hold {
    struct worker *worker;
    struct hold *prev, *next;
    struct bag names; /* each behind its database, as an int */
    struct held_key *keys;
    struct catalog *catalog; /* which the pins' rules are in */
    int64_t renewed_ms;
    size_t pending;
    struct buf error;
    bool resp3, grows, stale, lapsed, forfeited, released, unpinning;
    void (*done)(void *owner, struct slice error);
    void *owner;
};

static int64_t lease_ms(const struct hold *hold)
{
    return MAX_OF(SHORTEST_LEASE_MS, TIMEOUTS_PER_LEASE * hold->worker->tuning.timeout_ms);
}

struct hold *hold_new(struct worker *worker)
{
    struct hold *hold = mem_new(sizeof(*hold));
    hold->worker = worker;
    DL_APPEND(worker->holds, hold);
    return hold;
}

void hold_add(struct hold *hold, int db, struct slice key, bool grows)
{
    buf_add(&hold->names.bytes, (struct slice){(const char *)&db, sizeof(db)});
    bag_add(&hold->names, key);
    hold->grows |= grows;
}

void hold_add_all(struct hold *hold, const struct hold *from)
{
    for (size_t i = 0; i < bag_count(&from->names); i++)
        bag_add(&hold->names, bag_at(&from->names, i));
}

static void hold_free(struct hold *hold)
{
    if (hold->catalog)
        watch_release(&hold->worker->station.watch, hold->catalog);
    DL_DELETE(hold->worker->holds, hold);
    bag_deinit(&hold->names);
    buf_deinit(&hold->error);
    free(hold->keys);
    free(hold);
}

static void pin_all(struct hold *hold);
static void unpin_all(struct hold *hold);

static void settle(struct hold *hold)
{
    if (--hold->pending)
        return;
    if (hold->unpinning) {
        hold_free(hold);
    } else if (hold->released) {
        unpin_all(hold);
    } else if (hold->stale || hold->catalog != worker_catalog(hold->worker)) {
        pin_all(hold);
    } else if (hold->done) {
        void (*done)(void *, struct slice) = hold->done;
        struct buf error = hold->error;
        hold->done = NULL;
        hold->error = (struct buf){0};
        hold->grows = false;
        done(hold->owner, buf_slice(&error));
        buf_deinit(&error);
    } else {
        hold->lapsed |= hold->error.len > 0;
    }
}

static void on_pin(struct pin *pin, enum call_outcome outcome, struct slice reply)
{
    struct hold *hold = pin->owner;
    lane_unref(pin->lane);
    hold->stale |= outcome == CALL_STALE;
    if (resp_is_error(reply) && !hold->error.len)
        buf_add(&hold->error, reply);
    settle(hold);
}

static int db_at(const struct hold *hold, size_t index)
{
    int db;
    memcpy(&db, bag_at(&hold->names, index).ptr, sizeof(db));
    return db;
}

static void submit(struct hold *hold, size_t index, bool pinning)
{
    struct worker *worker = hold->worker;
    struct pin *pin = &hold->keys[index].pin;
    const struct feature *feature = features[pin->rule->kind];
    pin->lane = lane_ref(backend_own_lane(worker->backend, db_at(hold, index), hold->resp3));
    pin->serial = hold->catalog->serial;
    pin->lease_ms = lease_ms(hold);
    pin->grows = hold->grows;
    pin->done = on_pin;
    pin->owner = hold;
    hold->pending++;
    (pinning ? feature->pin : feature->unpin)(worker->locals[pin->rule->kind], pin);
}

/* The old catalog may go at once: the new one is held, and these pins reach Redis before the
 * anchors' new names can let a tool take a second step. */
static void pin_all(struct hold *hold)
{
    struct worker *worker = hold->worker;
    struct catalog *old = hold->catalog;
    hold->catalog = watch_hold(worker_catalog(worker));
    hold->renewed_ms = worker->station.loop->now_ms;
    hold->error.len = 0;
    hold->stale = false;
    hold->pending = 1;
    for (size_t i = 0; i < bag_count(&hold->names); i++) {
        struct held_key *key = &hold->keys[i];
        key->pin.key = slice_from(bag_at(&hold->names, i), sizeof(int));
        key->pin.rule = worker_rule_for(worker, hold->catalog, db_at(hold, i), key->pin.key);
        if (key->pin.rule && !features[key->pin.rule->kind]->pin) {
            key->pin.rule = NULL;
            hold->lapsed = true;
        }
        if (!key->pin.rule)
            continue;
        if (strcmp(key->rule, key->pin.rule->id) != 0)
            key->pin.token = 0;
        memcpy(key->rule, key->pin.rule->id, sizeof(key->rule));
        submit(hold, i, true);
    }
    if (old)
        watch_release(&worker->station.watch, old);
    settle(hold);
}

static void unpin_all(struct hold *hold)
{
    hold->unpinning = true;
    hold->pending = 1;
    for (size_t i = 0; hold->keys && !hold->forfeited && i < bag_count(&hold->names); i++)
        if (hold->keys[i].pin.rule && hold->keys[i].pin.token)
            submit(hold, i, false);
    settle(hold);
}

void hold_acquire(struct hold *hold, bool resp3, void (*done)(void *owner, struct slice error),
                  void *owner)
{
    if (bag_count(&hold->names) > 1)
        bag_make_unique(&hold->names);
    hold->keys = mem_new(bag_count(&hold->names) * sizeof(*hold->keys));
    hold->resp3 = resp3;
    hold->done = done;
    hold->owner = owner;
    pin_all(hold);
}

bool hold_has_lapsed(const struct hold *hold)
{
    return hold->lapsed;
}

void hold_forfeit(struct hold *hold)
{
    hold->forfeited = true;
}

void hold_release(struct hold *hold)
{
    hold->released = true;
    if (!hold->pending)
        unpin_all(hold);
}

void holds_renew(struct worker *worker, bool all)
{
    struct hold *hold, *next;
    DL_FOREACH_SAFE (worker->holds, hold, next) {
        bool old = all || worker->station.loop->now_ms - hold->renewed_ms >
                              lease_ms(hold) / RENEWALS_PER_LEASE;
        if (hold->keys && !hold->pending &&
            (old || hold->error.len || hold->catalog != worker_catalog(worker)))
            pin_all(hold);
    }
}
