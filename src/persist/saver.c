#include "persist/saver.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"
#include "persist/nudges.h"
#include "persist/row.h"
#include "persist/scripts.h"
#include "resp/write.h"

enum {
    ROUND_KEYS = 4096,
    CHAINED_ROUNDS = 8,
    ROUND_BYTES = 8 << 20,
    SLOT_KEYS = 256,
    SLOT_BYTES = 256 << 10,
    /* Redis runs what reaches it together without a break, and clients wait meanwhile. */
    WAVE_KEYS = 24,
    WAVE_SLOTS = 8,

    LOCKED_MS = 20,
    RETRY_MS = 250,
    OUTAGE_MS = 5000, /* while SQL is down, slots are looked at only for chores and counts */
    LONGEST_REASON = 300,
};
#define FOREVER_MS (INT64_C(1) << 40)

struct item {
    struct slice key;
    char token[TOKEN_LEN];
    bool read;
    char *reason; /* why its row was rejected */
};

/* A slot's share of the round: items from `first` on, the unsaved ones before those with chores. */
struct share {
    int slot;
    size_t first, unsaved, chores;
    int64_t read_at, retry_ms;
};

/* Rows on their way to SQL, and the item that each is for. */
struct parcel {
    struct sql_rows rows;
    VEC(struct item *) items;
};

struct round {
    struct bag keys;
    struct item *items; /* one for each key */
    VEC(struct share) shares;
};

struct saver {
    struct backend *backend;
    struct ledger *ledger;
    const struct persist_spec *spec;
    struct batch batch;
    struct nudges nudges;
    int next_slot;

    struct sql *sql;
    struct error failure;
    int64_t retry_ms;
    size_t room; /* keys a round; it shrinks after a failure, which one row may have caused */

    struct round round;
    struct round committed; /* an earlier one, yet to be settled */
    size_t done;
    bool expiring; /* the last round that was settled had keys past their deadlines */
    struct parcel upserts, deletions;
};

struct saver *saver_new(struct backend *backend, struct ledger *ledger)
{
    struct saver *saver = mem_new(sizeof(*saver));
    *saver = (struct saver){backend, ledger, ledger->spec, .room = ROUND_KEYS};
    struct lane *lane = backend_own_lane(backend, (int)saver->spec->redis_db, false);
    batch_init(&saver->batch, backend, lane);
    saver->upserts.rows.width = 1 + bag_count(&saver->spec->columns);
    saver->deletions.rows.width = 1;
    saver->next_slot = (int)(random_u64() % SLOT_COUNT);
    return saver;
}

void saver_free(struct saver *saver)
{
    sql_close(saver->sql);
    batch_deinit(&saver->batch);
    nudges_deinit(&saver->nudges);
    sql_rows_deinit(&saver->upserts.rows);
    sql_rows_deinit(&saver->deletions.rows);
    VEC_FREE(saver->upserts.items);
    VEC_FREE(saver->deletions.items);
    free(saver);
}

const char *saver_failure(const struct saver *saver)
{
    return saver->failure.text[0] ? saver->failure.text : NULL;
}

void saver_insist(struct saver *saver)
{
    saver->retry_ms = 0;
}

static void come_back(struct saver *saver, int slot, int64_t in_ms)
{
    ledger_set_alarm(saver->ledger, slot, clock_ms() + in_ms);
}

static void connect_to_sql(struct saver *saver)
{
    if (saver->sql || clock_ms() < saver->retry_ms)
        return;
    bool known = saver->retry_ms;
    if (sql_open(&saver->spec->table, saver->backend->options.timeout_ms, &saver->sql,
                 &saver->failure) != SQL_OK) {
        if (!known)
            log_warn("[persist %s] cannot save: %s", saver->spec->name, saver->failure.text);
        saver->sql = NULL;
        saver->retry_ms = clock_ms() + RETRY_MS;
        return;
    }
    if (known)
        log_info("[persist %s] has its database back", saver->spec->name);
    saver->retry_ms = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (saver->ledger->unsaved[slot])
            come_back(saver, slot, 0);
}

static struct step *add_step(struct saver *saver, const struct script *script, int slot,
                             const struct item *items, size_t count, size_t args)
{
    struct step *step = scripts_on_slot(&saver->batch, script, saver->spec->id, slot, count, args);
    step->call.flags |= CALL_HASTY;
    for (size_t i = 0; i < count; i++)
        resp_add_bulk(&step->request, items[i].key);
    return step;
}

/* Whether the step went well. If not, its slot is looked at again later. */
static bool check_step(struct saver *saver, const struct step *step)
{
    struct resp_item item = resp_peek(buf_slice(&step->reply));
    if (item.type == RESP_ARRAY)
        return true;
    if (step->outcome == CALL_REPLIED)
        log_warn("[persist %s] %s", saver->spec->name, quote(item.text).text);
    return false;
}

static void take_outlook(struct saver *saver, int slot, struct slice outlook, int64_t least_ms)
{
    int64_t parts = resp_next(&outlook).number, now = clock_ms();
    ledger_count(saver->ledger, slot, resp_next(&outlook).number);
    int64_t unsaved_ms = resp_next(&outlook).number, chore_ms = resp_next(&outlook).number;
    if (parts > 1 && unsaved_ms >= 0)
        ledger_expect(saver->ledger, slot, now, MAX_OF(unsaved_ms, least_ms));
    if (parts > 1 && chore_ms >= 0)
        ledger_set_alarm(saver->ledger, slot, now + chore_ms);
}

/* Peeking */

static size_t take_keys(struct saver *saver, struct slice array, size_t most)
{
    size_t listed = (size_t)resp_next(&array).number, count = MIN_OF(listed, most);
    for (size_t i = 0; i < count; i++)
        bag_add(&saver->round.keys, resp_next(&array).text);
    return count;
}

static void take_peek(struct saver *saver, const struct step *step, size_t *room)
{
    struct slice reply = buf_slice(&step->reply);
    struct share share = {step->call.slot, .first = bag_count(&saver->round.keys)};
    if (!check_step(saver, step)) {
        come_back(saver, share.slot, RETRY_MS);
        return;
    }
    resp_next(&reply);
    take_outlook(saver, share.slot, resp_take(&reply), saver->sql ? 0 : OUTAGE_MS);
    struct slice unsaved = resp_take(&reply);
    share.unsaved = take_keys(saver, unsaved, *room);
    share.chores = take_keys(saver, resp_take(&reply), SLOT_KEYS);
    *room -= share.unsaved;
    if (share.unsaved + share.chores)
        VEC_PUSH(saver->round.shares, share);
    else if (resp_peek(unsaved).number)
        come_back(saver, share.slot, 0);
}

/* In order, so that a full round has few locks and leaves the rest to other proxies. */
static void peek(struct saver *saver, size_t room, bool eager)
{
    int64_t now = clock_ms(), early_ms = eager ? FOREVER_MS : 2 * ledger_lead_ms(saver->ledger);
    bool saves = saver->sql && room;
    for (int left = SLOT_COUNT;
         left && (room || !saves) && bag_count(&saver->round.keys) < ROUND_KEYS;) {
        batch_clear(&saver->batch);
        for (; left && saver->batch.count < (saves ? MIN_OF(room, WAVE_SLOTS) : WAVE_SLOTS);
             left--) {
            int slot = saver->next_slot = (saver->next_slot + 1) % SLOT_COUNT;
            if (atomic_load_explicit(&saver->ledger->alarms[slot], memory_order_relaxed) > now ||
                !backend_owner(saver->backend, slot)->admitted)
                continue;
            /* An alarm set just now, and lost here, is for a write that the peek will see. */
            saver->ledger->alarms[slot] = INT64_MAX;
            struct step *step = add_step(saver, &persist_scripts.peek, slot, NULL, 0, 3);
            resp_add_bulk_int(&step->request, early_ms);
            resp_add_bulk_int(&step->request, saves ? (int64_t)MIN_OF(room, SLOT_KEYS) : 0);
            resp_add_bulk_int(&step->request, SLOT_KEYS);
            scripts_end(step);
        }
        batch_run(&saver->batch);
        for (size_t i = 0; i < saver->batch.count; i++)
            take_peek(saver, batch_step(&saver->batch, i), &room);
    }
}

/* Has `add` give some shares a step each, and `take` look at the replies, until `add` has seen all.
 */
static void in_waves(struct saver *saver, struct step *(*add)(struct saver *, struct share *),
                     void (*take)(struct saver *, struct share *, struct slice reply))
{
    for (size_t next = 0; next < saver->round.shares.count;) {
        batch_clear(&saver->batch);
        for (size_t keys = 0; next < saver->round.shares.count && keys < WAVE_KEYS &&
                              saver->batch.count < WAVE_SLOTS;
             next++) {
            struct share *share = &saver->round.shares.items[next];
            bool reachable = backend_owner(saver->backend, share->slot)->admitted;
            struct step *step = reachable ? add(saver, share) : NULL;
            if (!reachable) {
                share->retry_ms = RETRY_MS;
            } else if (step) {
                scripts_end(step);
                step->tag = next;
                keys += share->unsaved + share->chores;
            }
        }
        size_t steps = saver->batch.count;
        nudges_send(&saver->nudges, &saver->batch, 2 * WAVE_KEYS);
        batch_run(&saver->batch);
        for (size_t i = 0; i < steps; i++) {
            const struct step *step = batch_step(&saver->batch, i);
            struct share *share = &saver->round.shares.items[step->tag];
            if (check_step(saver, step))
                take(saver, share, buf_slice(&step->reply));
            else
                share->retry_ms = RETRY_MS;
        }
    }
}

/* Settling */

static struct step *add_settle(struct saver *saver, struct share *share)
{
    size_t skipped = share->retry_ms ? share->unsaved : 0,
           count = share->unsaved + share->chores - skipped;
    const struct item *items = saver->round.items + share->first + skipped;
    bool retiring = ledger_is_retiring(saver->ledger);
    if (!count)
        return NULL;
    struct step *step =
        add_step(saver, &persist_scripts.settle, share->slot, items, count, 3 + 2 * count);
    resp_add_bulk_int(&step->request, share->read_at);
    resp_add_bulk_int(&step->request, retiring ? 0 : saver->spec->delay_ms);
    resp_add_bulk_int(&step->request, retiring);
    for (const struct item *item = items; item < items + count; item++) {
        resp_add_bulk(&step->request, (struct slice){item->token, item->read ? TOKEN_LEN : 0});
        resp_add_text(&step->request, item->reason ? item->reason : "");
    }
    return step;
}

static void take_settle(struct saver *saver, struct share *share, struct slice reply)
{
    resp_next(&reply);
    take_outlook(saver, share->slot, resp_take(&reply),
                 share->retry_ms ? share->retry_ms + ledger_lead_ms(saver->ledger) : 0);
    for (resp_next(&reply); reply.len;)
        nudges_add(&saver->nudges, resp_next(&reply).text);
}

static void end_round(struct saver *saver)
{
    VEC_FOREACH (share, saver->round.shares) {
        if (share->retry_ms)
            come_back(saver, share->slot, share->retry_ms);
        for (size_t i = share->first; i < share->first + share->unsaved + share->chores; i++) {
            struct item *item = &saver->round.items[i];
            saver->done += !share->retry_ms;
            saver->ledger->saved += item->read && !item->reason && !share->retry_ms;
            if (item->reason && !share->retry_ms)
                log_warn("[persist %s] has parked '%s': %s", saver->spec->name,
                         quote(item->key).text, quote(slice_of(item->reason)).text);
            free(item->reason);
        }
    }
    free(saver->round.items);
    bag_deinit(&saver->round.keys);
    VEC_FREE(saver->round.shares);
}

static void settle_committed(struct saver *saver)
{
    struct round current = saver->round;
    saver->round = saver->committed;
    in_waves(saver, add_settle, take_settle);
    if (saver->round.shares.count)
        saver->expiring = nudges_left(&saver->nudges);
    end_round(saver);
    saver->round = current;
    saver->committed = (struct round){0};
}

/* Writing */

static uint32_t lock_of(int slot)
{
    return UINT32_C(1) << slot / (SLOT_COUNT / SQL_LOCKS);
}

static struct step *add_read(struct saver *saver, struct share *share)
{
    if (!share->unsaved || share->retry_ms || saver->upserts.rows.cells.bytes.len > ROUND_BYTES)
        return NULL;
    struct step *step = add_step(saver, &persist_scripts.read, share->slot,
                                 saver->round.items + share->first, share->unsaved, 2);
    resp_add_text(&step->request, saver->spec->type == PERSIST_HASH ? "HGETALL" : "GET");
    resp_add_bulk_int(&step->request, SLOT_BYTES);
    return step;
}

static void reject(struct item *item, const char *reason)
{
    item->reason = slice_dup(slice_head(slice_of(*reason ? reason : "rejected"), LONGEST_REASON));
}

/* `state` is as lua/include/state.lua has it: the kind, the token, and more. */
static void take_key(struct saver *saver, struct item *item, struct slice state, struct slice value)
{
    struct slice id = spec_id_of(saver->spec, item->key);
    bool gone = resp_peek(value).type == RESP_NULL;
    struct error err;
    item->read = state.len > TOKEN_LEN && (state.ptr[0] == 'D' || state.ptr[0] == 'X');
    if (!item->read)
        return;
    memcpy(item->token, state.ptr + 1, TOKEN_LEN);
    /* Only a client that bypassed the proxy can have deleted it, and that deletes no row. */
    if (gone && state.ptr[0] == 'D')
        return;
    if (gone && saver->spec->on_delete == ON_DELETE_DELETE) {
        sql_rows_add(&saver->deletions.rows, id);
        VEC_PUSH(saver->deletions.items, item);
    } else if (row_from_value(saver->spec, saver->sql, id, value, &saver->upserts.rows, &err)) {
        VEC_PUSH(saver->upserts.items, item);
    } else {
        reject(item, err.text);
    }
}

static void take_read(struct saver *saver, struct share *share, struct slice reply)
{
    resp_next(&reply);
    share->read_at = resp_next(&reply).number;
    struct slice states = resp_take(&reply);
    resp_next(&states);
    resp_next(&reply);
    for (size_t i = 0; i < share->unsaved && reply.len; i++) {
        struct slice state = resp_next(&states).text;
        take_key(saver, &saver->round.items[share->first + i], state, resp_take(&reply));
    }
}

static void on_rejection(void *parcel, size_t row, const char *reason)
{
    reject(((struct parcel *)parcel)->items.items[row], reason);
}

/* A replica's values may be older than the rows. On a Cluster it would redirect the reads. */
static bool reads_from_primary(struct saver *saver)
{
    if (saver->backend->cluster)
        return true;
    batch_clear(&saver->batch);
    resp_add_command(&batch_add(&saver->batch, SLOT_ANY, CALL_REPEATABLE | CALL_HASTY)->request,
                     "INFO replication");
    batch_run(&saver->batch);
    return slice_is(resp_info_field(resp_peek(batch_reply(&saver->batch, 0)).text, "role"),
                    "master");
}

struct writing {
    struct saver *saver;
    struct error *err;
    bool committed;
};

/* It touches only the session, the parcels and their items. */
static void *write_parcels(void *context)
{
    struct writing *writing = context;
    struct sql *sql = writing->saver->sql;
    struct parcel *upserts = &writing->saver->upserts, *deletions = &writing->saver->deletions;
    writing->committed = (!deletions->items.count || sql_delete(sql, &deletions->rows, on_rejection,
                                                                deletions, writing->err)) &&
                         (!upserts->items.count ||
                          sql_upsert(sql, &upserts->rows, on_rejection, upserts, writing->err)) &&
                         sql_commit(sql, writing->err);
    return NULL;
}

/* While SQL takes this round, Redis settles the one before. */
static bool transact(struct saver *saver, uint32_t locks, struct error *err)
{
    struct writing writing = {saver, err, false};
    pthread_t thread;
    if (!sql_begin(saver->sql, &locks, err))
        return false;
    bool primary = reads_from_primary(saver);
    VEC_FOREACH (share, saver->round.shares)
        if (share->unsaved && !(primary && (locks & lock_of(share->slot))))
            share->retry_ms = primary ? LOCKED_MS : RETRY_MS;
    in_waves(saver, add_read, take_read);
    if (saver->committed.shares.count &&
        pthread_create(&thread, NULL, write_parcels, &writing) == 0) {
        settle_committed(saver);
        pthread_join(thread, NULL);
    } else {
        write_parcels(&writing);
    }
    return writing.committed;
}

static size_t empty_parcel(struct parcel *parcel)
{
    size_t rows = parcel->items.count;
    parcel->items.count = 0;
    sql_rows_truncate(&parcel->rows, 0);
    buf_reset(&parcel->rows.cells.bytes, 2 * (size_t)ROUND_BYTES);
    return rows;
}

static size_t write_rows(struct saver *saver)
{
    uint32_t locks = 0;
    struct error err;
    VEC_FOREACH (share, saver->round.shares)
        locks |= share->unsaved ? lock_of(share->slot) : 0;
    if (!locks)
        return 0;
    bool committed = transact(saver, locks, &err);
    size_t rows = empty_parcel(&saver->upserts) + empty_parcel(&saver->deletions);
    if (committed) {
        saver->failure.text[0] = '\0';
        saver->room = MIN_OF(4 * saver->room, ROUND_KEYS);
        return rows;
    }
    log_warn("[persist %s] cannot save: %s", saver->spec->name, err.text);
    /* The first failure may be only that of a connection that was idle. */
    saver->retry_ms = saver_failure(saver) ? clock_ms() + RETRY_MS : 0;
    saver->failure = err;
    saver->room = MAX_OF(MIN_OF(saver->room, bag_count(&saver->round.keys)) / 2, 1);
    sql_close(saver->sql);
    saver->sql = NULL;
    VEC_FOREACH (share, saver->round.shares)
        share->retry_ms = RETRY_MS;
    return 0;
}

static void finish_nudges(struct saver *saver)
{
    while (nudges_left(&saver->nudges)) {
        batch_clear(&saver->batch);
        nudges_send(&saver->nudges, &saver->batch, 2 * WAVE_KEYS);
        if (!saver->batch.count)
            loop_sleep(saver->backend->loop, 1000);
        batch_run(&saver->batch);
    }
}

/* Full rounds follow each other, so that they overlap. Keys that expire in a crowd do not: they are
 * in no hurry, and clients need the cores. */
size_t saver_run(struct saver *saver, size_t most, bool eager, size_t *rows)
{
    bool full = true;
    connect_to_sql(saver);
    *rows = saver->done = 0;
    for (int i = 0; full && i < CHAINED_ROUNDS && most - *rows >= (i ? ROUND_KEYS : 0); i++) {
        struct round *round = &saver->round;
        peek(saver, MIN_OF(most - *rows, saver->room), eager);
        round->items = mem_new(bag_count(&round->keys) * sizeof(*round->items));
        for (size_t n = 0; n < bag_count(&round->keys); n++)
            round->items[n].key = bag_at(&round->keys, n);
        size_t written = write_rows(saver);
        settle_committed(saver);
        *rows += written;
        full = written >= ROUND_KEYS / 2 && !saver->expiring;
        saver->committed = *round;
        *round = (struct round){0};
    }
    settle_committed(saver);
    finish_nudges(saver);
    return saver->done;
}
