#include "pack/estimate.h"

#include <math.h>

#include "base/bag.h"
#include "pack/rdb.h"
#include "pack/walk.h"
#include "resp/write.h"

enum {
    SCAN_COUNT = 1000,
    MOST_SCANNED = 100 * 1000, /* on each node */
    ENOUGH_MATCHES = 2000,
    MOST_MEASURED = 500,
    SLOTS_SAMPLED = 512,
    MOST_BUCKETS_SAMPLED = 4096,
    /* What Redis 7.0, the hungriest, spends on a key besides its name and value. */
    KEY_OVERHEAD = 56,
    BUCKET_OVERHEAD = 110,
};

/* Size classes waste about this much of a listpack. */
static const double rounding = 1.09;

static int64_t listpack_bytes(struct slice field, struct slice entry)
{
    return (int64_t)(rdb_element_size(field) + rdb_element_size(entry));
}

static int64_t native_bytes(struct slice key, struct slice value, bool timed)
{
    int64_t number,
        value_bytes = slice_to_int(value, &number) ? 0 : ((int64_t)value.len + 19) / 16 * 16;
    return KEY_OVERHEAD + ((int64_t)key.len + 19) / 16 * 16 + value_bytes + (timed ? 40 : 0);
}

static void add_to_total(struct estimate *estimate, struct node_estimate node)
{
    VEC_PUSH(estimate->nodes, node);
    estimate->total.keys += node.keys;
    estimate->total.native_bytes += node.native_bytes;
    estimate->total.packed_bytes += node.packed_bytes;
}

/* The start of a SCAN is a fair sample: keys come in the order of their hashes. */
static bool sample_keys(struct batch *batch, struct node *node, const struct rule *rule,
                        struct bag *matches, int64_t *scanned, struct error *err)
{
    struct buf cursor = {0};
    bool sound = true;
    buf_add(&cursor, SLICE("0"));
    do {
        batch_clear(batch);
        resp_add_command(&batch_add_node(batch, node, CALL_REPEATABLE)->request, "SCAN %b COUNT %i",
                         buf_slice(&cursor), (int64_t)SCAN_COUNT);
        sound = batch_run_checked(batch, "sample the keys", err);
        struct slice reply = batch_reply(batch, 0);
        resp_next(&reply);
        buf_set(&cursor, resp_next(&reply).text);
        for (resp_next(&reply); reply.len; ++*scanned) {
            struct slice key = resp_next(&reply).text;
            if (rule_covers(rule, key))
                bag_add(matches, key);
        }
    } while (sound && !slice_is(buf_slice(&cursor), "0") && *scanned < MOST_SCANNED &&
             bag_count(matches) < ENOUGH_MATCHES);
    buf_deinit(&cursor);
    return sound;
}

/* Sums over the first `count` of `keys`. Errors here only make the estimate poorer. */
static struct node_estimate measure(struct batch *batch, const struct rule *rule,
                                    struct conditions conditions, const struct bag *keys,
                                    size_t count)
{
    size_t limit = conditions_entry_limit(conditions, rule);
    batch_clear(batch);
    for (size_t i = 0; i < count; i++) {
        struct slice key = bag_at(keys, i);
        int slot = slot_of(key);
        resp_add_command(&batch_add(batch, slot, CALL_REPEATABLE)->request, "GETRANGE %b 0 %i", key,
                         (int64_t)codec_longest_value(limit));
        resp_add_command(&batch_add(batch, slot, CALL_REPEATABLE)->request, "PTTL %b", key);
        resp_add_command(&batch_add(batch, slot, CALL_REPEATABLE)->request, "MEMORY USAGE %b", key);
    }
    batch_run(batch);

    struct node_estimate sum = {0};
    struct buf field = {0}, entry = {0};
    for (size_t i = 0; i < count; i++) {
        struct resp_item value = resp_peek(batch_reply(batch, 3 * i));
        int64_t ttl = resp_peek(batch_reply(batch, 3 * i + 1)).number,
                usage = resp_peek(batch_reply(batch, 3 * i + 2)).number;
        field.len = entry.len = 0;
        if (ttl >= 0)
            buf_add(&entry, (struct slice){"deadline", CODEC_DEADLINE_BYTES});
        codec_encode(value.text, ttl < 0, &entry);
        if (value.type != RESP_STRING || ttl < -1 || entry.len > limit ||
            (ttl >= 0 && conditions.evicts_timed) ||
            !codec_key_to_field(rule->pattern, bag_at(keys, i), (size_t)rule->max_field, &field))
            continue;
        sum.keys++;
        /* MEMORY USAGE leaves out the key's share of the tables. */
        sum.native_bytes += usage ? usage + 16 + (ttl >= 0 ? 40 : 0)
                                  : native_bytes(bag_at(keys, i), value.text, ttl >= 0);
        sum.packed_bytes += listpack_bytes(buf_slice(&field), buf_slice(&entry));
    }
    buf_deinit(&field);
    buf_deinit(&entry);
    return sum;
}

/* At least one for each slot in use, and otherwise two thirds full. */
static double buckets_for(double keys, double slots, int room)
{
    return MAX_OF(slots * (1 - exp(-keys / slots)), keys / (room * 0.69));
}

bool estimate_packing(struct backend *backend, const struct rule *rule,
                      struct conditions conditions, const struct cluster_info *info,
                      struct estimate *estimate, struct error *err)
{
    struct batch batch;
    struct bag matches = {0};
    bool sound = true;
    batch_init(&batch, backend, backend_own_lane(backend, rule->db, false));
    for (size_t i = 0; sound && i < info->nodes.count; i++) {
        int64_t scanned = 0;
        bag_clear(&matches);
        sound = sample_keys(&batch, info->nodes.items[i].node, rule, &matches, &scanned, err);
        size_t measured = MIN_OF(bag_count(&matches), MOST_MEASURED);
        struct node_estimate sum = measure(&batch, rule, conditions, &matches, measured);
        double matching = (double)info->nodes.items[i].keys * (double)bag_count(&matches) /
                          (double)MAX_OF(scanned, 1);
        double scale = matching / (double)MAX_OF(measured, 1), keys = (double)sum.keys * scale;
        double buckets = buckets_for(keys, (double)SLOT_COUNT / (double)info->nodes.count,
                                     conditions_room(conditions, rule));
        add_to_total(estimate, (struct node_estimate){
                                   llround(keys), llround((double)sum.native_bytes * scale),
                                   llround((double)sum.packed_bytes * scale * rounding +
                                           buckets * BUCKET_OVERHEAD)});
        estimate->matching += llround(matching);
        estimate->sampled += (int64_t)measured;
    }
    bag_deinit(&matches);
    batch_deinit(&batch);
    return sound;
}

static void measure_bucket(const struct rule *rule, bool only_leaving, int slot,
                           struct contents contents, struct node_estimate *sum)
{
    struct buf key = {0}, value = {0};
    struct slice field;
    struct entry entry;
    while (contents_next(&contents, &field, &entry)) {
        key.len = value.len = 0;
        if (entry.kind != ENTRY_VALUE || !codec_field_to_key(rule->pattern, slot, field, &key) ||
            !codec_decode(entry.body, &value) ||
            (only_leaving && !pattern_list_matches(&rule->leaving, buf_slice(&key))))
            continue;
        sum->keys++;
        sum->native_bytes += native_bytes(buf_slice(&key), buf_slice(&value), entry.deadline);
        sum->packed_bytes +=
            listpack_bytes(field, entry.body) + (entry.deadline ? CODEC_DEADLINE_BYTES : 0);
    }
    buf_deinit(&key);
    buf_deinit(&value);
}

/* Walks until it has seen enough buckets, and scales by the share of the slots that it has covered.
 * Keys under one tag can all lie in a slot that it has not reached, so few keys mean a full walk.
 */
bool estimate_unpacking(struct backend *backend, const struct rule *rule, bool only_leaving,
                        const struct cluster_info *info, struct estimate *estimate,
                        struct error *err)
{
    struct node_estimate *sums = mem_new(info->nodes.count * sizeof(*sums));
    struct walk walk;
    int64_t buckets = 0;
    bool sound = true;
    walk_init(&walk, backend, backend_own_lane(backend, rule->db, false), rule);
    while (sound &&
           (buckets < MOST_BUCKETS_SAMPLED || walk.next_slot < SLOTS_SAMPLED || walk.ahead.count) &&
           walk_prepare(&walk, false)) {
        sound = batch_run_checked(&walk.batch, "sample the buckets", err);
        for (size_t i = 0; sound && i < walk.round.count; i++) {
            struct contents contents = contents_open(batch_reply(&walk.batch, i));
            struct node *owner = backend_owner(backend, walk_note(&walk, i, contents.header).slot);
            buckets += contents.fields > 0;
            for (size_t n = 0; n < info->nodes.count; n++)
                if (info->nodes.items[n].node == owner)
                    measure_bucket(rule, only_leaving, walk.round.items[i].slot, contents,
                                   &sums[n]);
        }
    }
    for (size_t n = 0; n < info->nodes.count; n++) {
        int64_t slots = MAX_OF(walk.next_slot, 1);
        estimate->sampled += sums[n].keys;
        add_to_total(estimate, (struct node_estimate){sums[n].keys * SLOT_COUNT / slots,
                                                      sums[n].native_bytes * SLOT_COUNT / slots,
                                                      sums[n].packed_bytes * SLOT_COUNT / slots});
    }
    estimate->matching = estimate->total.keys;
    walk_deinit(&walk);
    free(sums);
    return sound;
}

void estimate_deinit(struct estimate *estimate)
{
    VEC_FREE(estimate->nodes);
}
