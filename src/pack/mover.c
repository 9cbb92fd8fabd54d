#include "pack/mover.h"

#include <assert.h>

#include "base/bag.h"
#include "pack/rdb.h"
#include "resp/write.h"

enum { TRUSTED_AFTER = 2000, CREATED_PER_ROUND = 512, LARGE_WINDOW_BYTES = 1 << 20 };

/* Keys of one bucket, on their way: fetched in one round and moved in the next. */
struct bundle {
    struct bucket bucket;
    struct bag fields, keys;
    unsigned tries;
    bool splits; /* they do not fit, so the bucket is to be split instead */
};

static void bundle_free(struct bundle *bundle)
{
    bag_deinit(&bundle->fields);
    bag_deinit(&bundle->keys);
    free(bundle);
}

static size_t filter_bit(struct bucket bucket)
{
    return ((size_t)bucket.index * 40503 * SLOT_COUNT + bucket.index + (size_t)bucket.slot) %
           MOVER_FILTER_BITS;
}

bool mover_kept_natives_in(const struct mover *mover, struct bucket bucket)
{
    return mover->kept[filter_bit(bucket) / 8] >> (filter_bit(bucket) % 8) & 1;
}

/* Bundling */

struct placed {
    struct bucket bucket;
    struct slice field;
};

static int by_bucket(const void *a, const void *b)
{
    const struct placed *x = a, *y = b;
    if (x->bucket.index != y->bucket.index)
        return x->bucket.index < y->bucket.index ? -1 : 1;
    return slice_compare(x->field, y->field);
}

static bool fetches_blindly(const struct mover *mover)
{
    return mover->trusted >= TRUSTED_AFTER && !mover->idle_s && !mover->only_looks;
}

/* Bundles fields of one bucket. If they are sure to overflow it, splitting it first is far cheaper.
 */
static void add_bundles(struct mover *mover, const struct placed *placed, size_t count,
                        unsigned tries)
{
    size_t room = (size_t)conditions_room(mover->conditions, mover->rule) - 1;
    bool splits = count > room && fetches_blindly(mover) && placed->bucket.depth < BUCKET_MAX_DEPTH;
    struct bundle *bundle = NULL;
    for (size_t i = 0; i < count; i++) {
        /* SCAN may give a key twice. */
        if (i && slice_equal(placed[i].field, placed[i - 1].field))
            continue;
        if (!bundle ||
            (!splits && bag_count(&bundle->fields) >= MIN_OF(mover->pace->round_keys, room))) {
            bundle = mem_new(sizeof(*bundle));
            *bundle = (struct bundle){.bucket = placed->bucket, .tries = tries, .splits = splits};
            VEC_PUSH(mover->waiting, bundle);
        }
        bag_add(&bundle->fields, placed[i].field);
    }
}

/* Sorts a slot's fields into bundles, by the layout as far as it is known. */
static void bundle_up(struct mover *mover, int slot, struct slice fields, unsigned tries)
{
    VEC(struct placed) placed = {0};
    while (fields.len) {
        struct slice field = {fields.ptr + 1, (unsigned char)fields.ptr[0]};
        VEC_PUSH(placed,
                 (struct placed){layout_locate(mover->layout, mover->rule, slot, field), field});
        fields = slice_from(fields, 1 + field.len);
    }
    if (placed.count)
        qsort(placed.items, placed.count, sizeof(*placed.items), by_bucket);
    for (size_t start = 0, end = 0; start < placed.count; start = end) {
        while (end < placed.count &&
               placed.items[end].bucket.index == placed.items[start].bucket.index)
            end++;
        add_bundles(mover, placed.items + start, end - start, tries);
    }
    VEC_FREE(placed);
}

static void add_field(struct buf *fields, struct slice field)
{
    buf_add_byte(fields, (int)field.len);
    buf_add(fields, field);
}

static void rebundle(struct mover *mover, const struct bundle *bundle)
{
    struct buf fields = {0};
    for (size_t i = 0; i < bag_count(&bundle->fields); i++)
        add_field(&fields, bag_at(&bundle->fields, i));
    bundle_up(mover, bundle->bucket.slot, buf_slice(&fields), bundle->tries + 1);
    buf_deinit(&fields);
}

static bool is_outdated(const struct mover *mover, const struct bundle *bundle)
{
    return layout_locate_hash(mover->layout, bundle->bucket.slot, bundle->bucket.index).depth !=
           bundle->bucket.depth;
}

/* Requests */

static void add_bag(struct buf *out, const struct bag *bag, const bool *chosen, bool wanted)
{
    for (size_t i = 0; i < bag_count(bag); i++)
        if (!chosen || chosen[i] == wanted)
            resp_add_bulk(out, bag_at(bag, i));
}

static void add_fetch(struct mover *mover, struct bundle *bundle)
{
    size_t count = bag_count(&bundle->fields);
    for (size_t i = 0; i < count; i++) {
        mover->scratch.len = 0;
        bool sound = codec_field_to_key(mover->rule->pattern, bundle->bucket.slot,
                                        bag_at(&bundle->fields, i), &mover->scratch);
        assert(sound);
        bag_add(&bundle->keys, buf_slice(&mover->scratch));
    }
    VEC_PUSH(mover->fetching.bundles, bundle);
    int slot = bundle->bucket.slot;
    unsigned flags = CALL_REPEATABLE | CALL_ONCE;
    if (fetches_blindly(mover)) {
        struct buf *out = &batch_add(&mover->fetching.batch, slot, flags)->request;
        resp_add_array(out, 1 + count);
        resp_add_text(out, "MGET");
        add_bag(out, &bundle->keys, NULL, true);
        return;
    }
    struct buf *out =
        &batch_add_script(&mover->fetching.batch, slot, flags, &pack_scripts.peek, count, 3)
             ->request;
    add_bag(out, &bundle->keys, NULL, true);
    resp_add_bulk_int(
        out, (int64_t)codec_longest_value(conditions_entry_limit(mover->conditions, mover->rule)));
    resp_add_bulk_int(out, mover->idle_s);
    resp_add_bulk_int(out, mover->conditions.evicts_timed);
    script_end(out, count);
}

/* Whether the key can move with this value. If so, its body is left in the scratch buffer. */
static bool can_move(struct mover *mover, struct slice key, struct resp_item value)
{
    size_t limit = conditions_entry_limit(mover->conditions, mover->rule);
    bool small = value.type == RESP_STRING && value.text.len <= codec_longest_value(limit);
    /* From the script, nil may stand for a large value. */
    if (small)
        mover->trusted++;
    else if (value.type == RESP_STRING || !fetches_blindly(mover))
        mover->trusted = 0;
    if (!small || mover->only_looks || codec_is_hyperloglog(value.text) ||
        slice_contains(value.text, slice_of(mover->separator)) ||
        pattern_list_matches(&mover->rule->leaving, key))
        return false;
    mover->scratch.len = 0;
    codec_encode(value.text, true, &mover->scratch);
    return mover->scratch.len <= limit;
}

static void add_counted(struct buf *out, struct slice bytes)
{
    buf_add_byte(out, (int)(bytes.len >> 8));
    buf_add_byte(out, (int)(bytes.len & 0xff));
    buf_add(out, bytes);
}

/* Each argument costs Redis about as much as moving a key does, so all but the keys go in a few
 * long ones. */
static void add_move(struct mover *mover, struct batch *batch, const struct bundle *bundle,
                     struct slice values)
{
    const struct rule *rule = mover->rule;
    bool chosen[BUCKET_MAX_FIELDS] = {0};
    struct buf joined = {0}, pairs = {0}, others = {0}, image = {0};
    size_t count = bag_count(&bundle->keys), candidates = 0;
    rdb_begin_hash(&image);
    rdb_add_element(&image, SLICE(""));
    rdb_add_element(&image, SLICE(""));
    resp_next(&values);
    for (size_t i = 0; i < count; i++) {
        struct resp_item value = resp_next(&values);
        struct slice field = bag_at(&bundle->fields, i);
        chosen[i] = can_move(mover, bag_at(&bundle->keys, i), value);
        add_counted(chosen[i] ? &pairs : &others, field);
        add_counted(chosen[i] ? &pairs : &others,
                    chosen[i] ? buf_slice(&mover->scratch) : SLICE(""));
        if (!chosen[i])
            continue;
        buf_add(&joined, candidates++ ? slice_of(mover->separator) : SLICE(""));
        buf_add(&joined, value.text);
        rdb_add_element(&image, field);
        rdb_add_element(&image, buf_slice(&mover->scratch));
    }
    buf_add(&pairs, buf_slice(&others));
    rdb_end_hash(&image, 2 + 2 * candidates);

    struct buf *out = &batch_add_script(batch, bundle->bucket.slot, CALL_ONCE,
                                        &pack_scripts.move_in, count + 2, 10)
                           ->request;
    add_bag(out, &bundle->keys, chosen, true);
    add_bag(out, &bundle->keys, chosen, false);
    bucket_add_key(out, rule, bundle->bucket);
    bucket_add_due_key(out, rule, bundle->bucket.slot);
    resp_add_bulk_int(out, bundle->bucket.depth);
    resp_add_bulk_int(out, conditions_room(mover->conditions, rule));
    resp_add_bulk_int(out, (int64_t)conditions_entry_limit(mover->conditions, rule));
    resp_add_bulk_int(out, mover->conditions.evicts_timed);
    resp_add_bulk_int(out, rule->db);
    resp_add_bulk_int(out, (int64_t)candidates);
    resp_add_text(out, mover->separator);
    struct buf *parts[] = {&joined, &pairs, &image};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        resp_add_bulk(out, buf_slice(parts[i]));
        buf_deinit(parts[i]);
    }
    script_end(out, count + 2);
    buf_deinit(&others);
}

/* Results */

/* A slot on the move, or a lost connection, spoils only that slot; other errors end the work. */
static bool excuse(struct mover *mover, const struct step *step, struct error *err)
{
    slot_set_put(&mover->sound, step->call.slot, false);
    return step->outcome != CALL_REPLIED ||
           FAIL(err, "cannot pack: %s", quote(resp_peek(buf_slice(&step->reply)).text).text);
}

static void take_moved(struct mover *mover, struct bucket bucket, struct slice counts)
{
    mover->moved += resp_next(&counts).number;
    int64_t left = resp_next(&counts).number;
    mover->left += left;
    mover->conflicts += resp_next(&counts).number;
    if (left)
        mover->kept[filter_bit(bucket) / 8] |= (unsigned char)(1 << filter_bit(bucket) % 8);
    if (resp_next(&counts).number && mover->pace->on_due)
        mover->pace->on_due(mover->pace, bucket.slot);
}

/* Frees the bundle, or queues it again. */
static bool take_result(struct mover *mover, struct bundle *bundle, const struct step *step,
                        struct error *err)
{
    struct slice reply = buf_slice(&step->reply);
    bool sound = true;
    int64_t refusal = REFUSAL_STALE;
    if (!bundle->splits && !resp_is_error(reply)) {
        resp_next(&reply);
        refusal = resp_next(&reply).number;
    }
    if (resp_is_error(reply)) {
        sound = excuse(mover, step, err);
    } else if (refusal == REFUSAL_NONE) {
        take_moved(mover, bundle->bucket, reply);
    } else if (bundle->tries > BUCKET_MOST_GUESSES) {
        sound =
            FAIL(err, "a bucket in slot %d is damaged; run keyfold verify", bundle->bucket.slot);
    } else if (refusal == REFUSAL_FULL) {
        bundle->splits = true;
        VEC_PUSH(mover->waiting, bundle);
        return true;
    } else {
        layout_learn(mover->layout, bundle->bucket, header_open(resp_peek(reply)));
        rebundle(mover, bundle);
    }
    bundle_free(bundle);
    return sound;
}

/* Rounds */

static struct bundle *next_bundle(struct mover *mover)
{
    for (;;) {
        if (mover->waiting.count) {
            struct bundle *bundle = mover->waiting.items[--mover->waiting.count];
            if (!is_outdated(mover, bundle))
                return bundle;
            rebundle(mover, bundle);
            bundle_free(bundle);
        } else if (mover->next_slot < SLOT_COUNT) {
            int slot = slot_scattered(mover->next_slot++);
            bundle_up(mover, slot, buf_slice(&mover->window[slot]), 0);
            buf_deinit(&mover->window[slot]);
        } else {
            return NULL;
        }
    }
}

static void plan_round(struct mover *mover, struct mover_stage *next)
{
    size_t budget = mover->pace->round_keys * mover->backend->primaries.count;
    for (struct bundle *bundle; budget && (bundle = next_bundle(mover));) {
        budget -=
            MIN_OF(budget, bundle->splits ? BUCKET_MAX_FIELDS / 4 : bag_count(&bundle->fields));
        if (bundle->splits) {
            scripts_add_split(&next->batch, mover->rule, bundle->bucket, CALL_ONCE);
            VEC_PUSH(next->bundles, bundle);
        } else {
            add_fetch(mover, bundle);
        }
    }
}

static void clear_stage(struct mover_stage *stage)
{
    batch_clear(&stage->batch);
    stage->bundles.count = 0;
}

/* While Redis runs the moves of `current`, turns fetched values into those of `next`, and chooses
 * what to fetch after that. */
static bool run_round(struct mover *mover, struct mover_stage *current, struct mover_stage *next,
                      struct error *err)
{
    struct mover_stage *fetching = &mover->fetching;
    bool sound = true;
    next->batch.serial = mover->pace->serial;
    batch_start(&fetching->batch, NULL);
    batch_start(&current->batch, NULL);
    batch_wait(&fetching->batch);
    for (size_t i = 0; i < fetching->batch.count; i++) {
        struct bundle *bundle = fetching->bundles.items[i];
        if (resp_is_error(batch_reply(&fetching->batch, i))) {
            sound &= excuse(mover, batch_step(&fetching->batch, i), err);
            bundle_free(bundle);
        } else {
            add_move(mover, &next->batch, bundle, batch_reply(&fetching->batch, i));
            VEC_PUSH(next->bundles, bundle);
        }
    }
    clear_stage(fetching);
    fetching->batch.serial = mover->pace->serial;
    plan_round(mover, next);
    batch_wait(&current->batch);
    for (size_t i = 0; i < current->batch.count; i++)
        sound &= take_result(mover, current->bundles.items[i], batch_step(&current->batch, i), err);
    clear_stage(current);
    return sound;
}

/* Made later, each bucket's key would land in a hole left by a native key, and keep a whole page of
 * Redis's heap resident. Only an economy, so failures do not matter. */
static bool create_first_buckets(struct mover *mover, struct error *err)
{
    struct batch *batch = &mover->fetching.batch;
    batch->serial = mover->pace->serial;
    for (int turn = 0; turn < SLOT_COUNT; turn++) {
        struct bucket first = {.slot = slot_scattered(turn)};
        struct own_key name = bucket_key(mover->rule, first);
        if (mover->window[first.slot].len)
            resp_add_command(&batch_add(batch, first.slot, CALL_ONCE)->request, "HSETNX %b %s %b",
                             OWN_KEY_SLICE(name), "", SLICE("\0\0N"));
        if (batch->count < CREATED_PER_ROUND && turn + 1 < SLOT_COUNT)
            continue;
        batch_run(batch);
        batch_clear(batch);
        if (!mover->pace->breathe(mover->pace, 0, err))
            return false;
    }
    return true;
}

bool mover_flush(struct mover *mover, struct error *err)
{
    if (mover->window_bytes > LARGE_WINDOW_BYTES && !mover->moved && !mover->idle_s &&
        !create_first_buckets(mover, err))
        return false;
    mover->next_slot = mover->window_bytes ? 0 : SLOT_COUNT;
    mover->window_bytes = 0;
    for (size_t round = 0;; round++) {
        struct mover_stage *current = &mover->stages[round % 2],
                           *next = &mover->stages[1 - round % 2];
        if (!current->bundles.count && !mover->fetching.bundles.count && !mover->waiting.count &&
            mover->next_slot == SLOT_COUNT)
            return true;
        int64_t before = mover->moved;
        if (!run_round(mover, current, next, err) ||
            !mover->pace->breathe(mover->pace, mover->moved - before, err))
            return false;
    }
}

bool mover_gather(struct mover *mover, struct slice key)
{
    const struct rule *rule = mover->rule;
    mover->scratch.len = 0;
    if (!key_is_reserved(key) && !pattern_list_matches(&rule->excludes, key) &&
        codec_key_to_field(rule->pattern, key, (size_t)rule->max_field, &mover->scratch)) {
        add_field(&mover->window[slot_of(key)], buf_slice(&mover->scratch));
        mover->window_bytes += 1 + mover->scratch.len;
    }
    return mover->window_bytes < mover->pace->window_bytes;
}

struct mover *mover_new(struct backend *backend, const struct rule *rule,
                        struct conditions conditions, struct pace *pace)
{
    struct mover *mover = mem_new(sizeof(*mover));
    mover->backend = backend;
    mover->rule = rule;
    mover->conditions = conditions;
    mover->pace = pace;
    mover->layout = layout_new();
    mover->separator[0] = '|';
    random_name(mover->separator + 1, sizeof(mover->separator) - 2);
    memset(&mover->sound, 0xff, sizeof(mover->sound));
    struct lane *lane = backend_own_lane(backend, rule->db, false);
    batch_init(&mover->fetching.batch, backend, lane);
    batch_init(&mover->stages[0].batch, backend, lane);
    batch_init(&mover->stages[1].batch, backend, lane);
    return mover;
}

static void stage_deinit(struct mover_stage *stage)
{
    VEC_FOREACH (bundle, stage->bundles)
        bundle_free(*bundle);
    VEC_FREE(stage->bundles);
    batch_deinit(&stage->batch);
}

void mover_free(struct mover *mover)
{
    stage_deinit(&mover->fetching);
    stage_deinit(&mover->stages[0]);
    stage_deinit(&mover->stages[1]);
    VEC_FOREACH (bundle, mover->waiting)
        bundle_free(*bundle);
    VEC_FREE(mover->waiting);
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        buf_deinit(&mover->window[slot]);
    buf_deinit(&mover->scratch);
    layout_free(mover->layout);
    free(mover);
}
