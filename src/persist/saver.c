#include "persist/saver.h"

#include "base/clock.h"
#include "base/log.h"
#include "persist/row.h"
#include "persist/scripts.h"
#include "resp/write.h"

enum {
    ROUND_KEYS = 4096,
    ROUND_BYTES = 8 << 20,
    SLOT_KEYS = 256,
    SLOT_BYTES = 256 << 10,
    /* Redis runs what reaches it together without a break, and clients wait meanwhile. */
    WAVE_KEYS = 48,
    WAVE_SLOTS = 16,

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

struct saver {
    struct backend *backend;
    struct ledger *ledger;
    const struct persist_spec *spec;
    struct batch batch, nudges;
    int next_slot;

    struct sql *sql;
    struct error failure;
    int64_t retry_ms;
    size_t room; /* keys a round; it shrinks after a failure, which one row may have caused */

    struct bag keys;
    struct item *items;
    VEC(struct share) shares;
    struct parcel upserts, deletions;
};

struct saver *saver_new(struct backend *backend, struct ledger *ledger)
{
    struct saver *saver = mem_new(sizeof(*saver));
    *saver = (struct saver){backend, ledger, ledger->spec, .room = ROUND_KEYS};
    struct lane *lane = backend_own_lane(backend, (int)saver->spec->redis_db, false);
    batch_init(&saver->batch, backend, lane);
    batch_init(&saver->nudges, backend, lane);
    saver->upserts.rows.width = 1 + bag_count(&saver->spec->columns);
    saver->deletions.rows.width = 1;
    saver->next_slot = (int)(random_u64() % SLOT_COUNT);
    return saver;
}

void saver_free(struct saver *saver)
{
    sql_close(saver->sql);
    batch_deinit(&saver->batch);
    batch_deinit(&saver->nudges);
    bag_deinit(&saver->keys);
    VEC_FREE(saver->shares);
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
        bag_add(&saver->keys, resp_next(&array).text);
    return count;
}

static void take_peek(struct saver *saver, const struct step *step, size_t *room)
{
    struct slice reply = buf_slice(&step->reply);
    struct share share = {step->call.slot, .first = bag_count(&saver->keys)};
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
        VEC_PUSH(saver->shares, share);
    else if (resp_peek(unsaved).number)
        come_back(saver, share.slot, 0);
}

/* In order, so that a full round has few locks and leaves the rest to other proxies. */
static void peek(struct saver *saver, size_t room, bool eager)
{
    int64_t now = clock_ms(), early_ms = eager ? FOREVER_MS : 2 * ledger_lead_ms(saver->ledger);
    bool saves = saver->sql && room;
    for (int left = SLOT_COUNT; left && (room || !saves) && bag_count(&saver->keys) < ROUND_KEYS;) {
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
    for (size_t next = 0; next < saver->shares.count;) {
        batch_clear(&saver->batch);
        for (size_t keys = 0;
             next < saver->shares.count && keys < WAVE_KEYS && saver->batch.count < WAVE_SLOTS;
             next++) {
            struct share *share = &saver->shares.items[next];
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
        batch_run(&saver->batch);
        for (size_t i = 0; i < saver->batch.count; i++) {
            const struct step *step = batch_step(&saver->batch, i);
            struct share *share = &saver->shares.items[step->tag];
            if (check_step(saver, step))
                take(saver, share, buf_slice(&step->reply));
            else
                share->retry_ms = RETRY_MS;
        }
    }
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
                                 saver->items + share->first, share->unsaved, 2);
    resp_add_text(&step->request, saver->spec->type == PERSIST_HASH ? "HGETALL" : "GET");
    resp_add_bulk_int(&step->request, SLOT_BYTES);
    return step;
}

static void reject(struct item *item, const char *reason)
{
    item->reason = slice_dup(slice_head(slice_of(*reason ? reason : "rejected"), LONGEST_REASON));
}

static void take_value(struct saver *saver, struct item *item, struct slice value)
{
    struct resp_item gone = resp_peek(value);
    struct slice id = spec_id_of(saver->spec, item->key);
    struct error err;
    if (gone.type == RESP_INT && !gone.number)
        return;
    if (gone.type == RESP_INT && saver->spec->on_delete == ON_DELETE_DELETE) {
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
    for (size_t i = 0; i < share->unsaved && reply.len; i++) {
        struct item *item = &saver->items[share->first + i];
        struct slice token = resp_next(&reply).text, value = resp_take(&reply);
        item->read = token.len == TOKEN_LEN;
        if (item->read) {
            memcpy(item->token, token.ptr, TOKEN_LEN);
            take_value(saver, item, value);
        }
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

static bool transact(struct saver *saver, uint32_t locks, struct error *err)
{
    struct parcel *upserts = &saver->upserts, *deletions = &saver->deletions;
    if (!sql_begin(saver->sql, &locks, err))
        return false;
    bool primary = reads_from_primary(saver);
    VEC_FOREACH (share, saver->shares)
        if (share->unsaved && !(primary && (locks & lock_of(share->slot))))
            share->retry_ms = primary ? LOCKED_MS : RETRY_MS;
    in_waves(saver, add_read, take_read);
    return (!deletions->items.count ||
            sql_delete(saver->sql, &deletions->rows, on_rejection, deletions, err)) &&
           (!upserts->items.count ||
            sql_upsert(saver->sql, &upserts->rows, on_rejection, upserts, err)) &&
           sql_commit(saver->sql, err);
}

static size_t write_rows(struct saver *saver)
{
    uint32_t locks = 0;
    struct error err;
    VEC_FOREACH (share, saver->shares)
        locks |= share->unsaved ? lock_of(share->slot) : 0;
    if (!locks)
        return 0;
    if (transact(saver, locks, &err)) {
        saver->failure.text[0] = '\0';
        saver->room = MIN_OF(4 * saver->room, ROUND_KEYS);
        return saver->upserts.items.count + saver->deletions.items.count;
    }
    log_warn("[persist %s] cannot save: %s", saver->spec->name, err.text);
    /* The first failure may be only that of a connection that was idle. */
    saver->retry_ms = saver_failure(saver) ? clock_ms() + RETRY_MS : 0;
    saver->failure = err;
    saver->room = MAX_OF(MIN_OF(saver->room, bag_count(&saver->keys)) / 2, 1);
    sql_close(saver->sql);
    saver->sql = NULL;
    VEC_FOREACH (share, saver->shares)
        share->retry_ms = RETRY_MS;
    return 0;
}

/* Settling */

static struct step *add_settle(struct saver *saver, struct share *share)
{
    size_t skipped = share->retry_ms ? share->unsaved : 0,
           count = share->unsaved + share->chores - skipped;
    const struct item *items = saver->items + share->first + skipped;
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
    /* Redis is slow to find a few expired keys among many that are not, unless it is asked. */
    for (resp_next(&reply); reply.len;)
        resp_add_command(&batch_add(&saver->nudges, share->slot, CALL_HASTY)->request, "EXISTS %b",
                         resp_next(&reply).text);
}

static size_t end_round(struct saver *saver)
{
    size_t done = 0;
    VEC_FOREACH (share, saver->shares) {
        if (share->retry_ms)
            come_back(saver, share->slot, share->retry_ms);
        for (size_t i = share->first; i < share->first + share->unsaved + share->chores; i++) {
            struct item *item = &saver->items[i];
            done += !share->retry_ms;
            saver->ledger->saved += item->read && !item->reason && !share->retry_ms;
            if (item->reason && !share->retry_ms)
                log_warn("[persist %s] has parked '%s': %s", saver->spec->name,
                         quote(item->key).text, quote(slice_of(item->reason)).text);
            free(item->reason);
        }
    }
    free(saver->items);
    bag_clear(&saver->keys);
    saver->shares.count = saver->upserts.items.count = saver->deletions.items.count = 0;
    sql_rows_truncate(&saver->upserts.rows, 0);
    sql_rows_truncate(&saver->deletions.rows, 0);
    buf_reset(&saver->upserts.rows.cells.bytes, 2 * (size_t)ROUND_BYTES);
    return done;
}

size_t saver_run(struct saver *saver, size_t most, bool eager, size_t *rows)
{
    connect_to_sql(saver);
    peek(saver, MIN_OF(most, saver->room), eager);
    saver->items = mem_new(bag_count(&saver->keys) * sizeof(*saver->items));
    for (size_t i = 0; i < bag_count(&saver->keys); i++)
        saver->items[i].key = bag_at(&saver->keys, i);
    *rows = write_rows(saver);
    in_waves(saver, add_settle, take_settle);
    if (saver->nudges.count) {
        loop_sleep(saver->backend->loop, 3000);
        batch_run(&saver->nudges);
        batch_clear(&saver->nudges);
    }
    return end_round(saver);
}
