#include "spread/copy.h"

#include "backend/durable.h"
#include "base/bag.h"
#include "resp/write.h"
#include "spread/reader.h"

enum { MOST_PASSES = 5 };

static bool place_page(struct copy *copy, struct batch *batch, struct bag *shares,
                       struct slice pairs, struct error *err)
{
    const struct rule *rule = copy->rule;
    size_t destinations = layout_destinations(rule);
    int64_t added = 0;
    while (pairs.len) {
        struct slice field = resp_next(&pairs).text;
        struct bag *share = &shares[partition_of(field, destinations)];
        bag_add(share, field);
        bag_add(share, resp_next(&pairs).text);
    }
    batch_rebind(batch, batch->lane, copy->serial);
    for (size_t p = 0; p < destinations; p++) {
        if (!bag_count(&shares[p]))
            continue;
        struct step *step = end_add_script(batch, layout_destination(rule, p), CALL_REPEATABLE,
                                           &spread_scripts.fill, bag_count(&shares[p]));
        for (size_t i = 0; i < bag_count(&shares[p]); i++)
            resp_add_bulk(&step->request, bag_at(&shares[p], i));
        end_finish_script(step);
        bag_clear(&shares[p]);
    }
    if (!batch_run_checked(batch, "copy the fields", err))
        return false;
    for (size_t i = 0; i < batch->count; i++)
        added += resp_peek(batch_reply(batch, i)).number;
    return copy->breathe(copy, added, err);
}

static bool pass(struct copy *copy, struct batch *batch, struct error *err)
{
    struct bag *shares = mem_new(copy->rule->slots.count * sizeof(*shares));
    bool sound = true;
    for (size_t i = 0; sound && i < layout_origins(copy->rule); i++) {
        struct reader reader;
        reader_init(&reader, copy->backend, copy->rule->db, layout_origin(copy->rule, i));
        while (sound && !reader.finished)
            sound = reader_next(&reader, copy->page, err) &&
                    place_page(copy, batch, shares, reader.pairs, err);
        reader_deinit(&reader);
    }
    for (size_t p = 0; p < copy->rule->slots.count; p++)
        bag_deinit(&shares[p]);
    free(shares);
    return sound;
}

/* A failover voids a cursor and may lose what was copied, so only the count can tell. Once a
 * destination is complete, either all had arrived or a DEL has made the count meaningless. */
static bool count_missing(struct copy *copy, struct batch *batch, int64_t *missing,
                          struct error *err)
{
    batch_clear(batch);
    layout_ask_size(batch, copy->rule);
    bool sound = batch_run_checked(batch, "count the fields", err);
    struct extent extent = layout_take_extent(batch, copy->rule);
    *missing = extent.complete ? 0 : extent.at_origins - extent.arrived;
    return sound;
}

struct copier {
    struct copy *copy;
    struct batch batch;
};

static bool copy_all(void *context, struct error *err)
{
    struct copier *copier = context;
    int64_t missing = 1;
    for (int i = 0; missing > 0; i++) {
        if (i == MOST_PASSES)
            return FAIL(err,
                        "%lld fields keep failing to arrive; is a direct client writing the hash?",
                        (long long)missing);
        if (!pass(copier->copy, &copier->batch, err) ||
            !count_missing(copier->copy, &copier->batch, &missing, err))
            return false;
    }
    return true;
}

static bool mark_complete(void *context, struct error *err)
{
    struct copier *copier = context;
    const struct copy *copy = copier->copy;
    struct batch *batch = &copier->batch;
    batch_rebind(batch, batch->lane, copy->serial);
    for (size_t i = 0; i < layout_destinations(copy->rule); i++) {
        struct end end = layout_destination(copy->rule, i);
        resp_add_command(&batch_add(batch, end.slot, CALL_REPEATABLE)->request,
                         "HSET %b complete %s", OWN_KEY_SLICE(end.marks), "");
    }
    return batch_run_checked(batch, "end the copy", err);
}

/* One destination that is complete vouches for all, so the copy must be durable before any is. */
bool copy_run(struct copy *copy, struct error *err)
{
    struct backend *backend = copy->backend;
    struct copier copier = {.copy = copy};
    batch_init(&copier.batch, backend, backend_own_lane(backend, copy->rule->db, false));
    bool sound = durable_run(backend, copy_all, &copier, err) &&
                 durable_run(backend, mark_complete, &copier, err);
    batch_deinit(&copier.batch);
    return sound;
}

/* False if the server has no such command, too. */
static bool page_has_ttl(struct batch *batch, const struct reader *reader, bool *known)
{
    struct slice pairs = reader->pairs;
    struct bag fields = {0};
    for (; pairs.len; resp_next(&pairs))
        bag_add(&fields, resp_next(&pairs).text);
    batch_clear(batch);
    struct buf *out = &batch_add(batch, reader->end.slot, CALL_REPEATABLE)->request;
    resp_add_array(out, 5 + bag_count(&fields));
    resp_add_text(out, "HPTTL");
    resp_add_bulk(out, end_key(&reader->end));
    resp_add_text(out, "FIELDS");
    resp_add_bulk_int(out, 1 + (int64_t)bag_count(&fields));
    resp_add_text(out, ""); /* the page may be empty */
    for (size_t i = 0; i < bag_count(&fields); i++)
        resp_add_bulk(out, bag_at(&fields, i));
    bag_deinit(&fields);
    batch_run(batch);
    struct slice reply = batch_reply(batch, 0);
    *known = !slice_starts(resp_next(&reply).text, SLICE("ERR unknown command"));
    while (reply.len)
        if (resp_next(&reply).number >= 0)
            return true;
    return false;
}

bool copy_find_field_ttls(struct copy *copy, bool *found, struct error *err)
{
    struct reader reader;
    struct batch batch;
    bool sound = true, known = true;
    reader_init(&reader, copy->backend, copy->rule->db, layout_whole(copy->rule));
    batch_init(&batch, copy->backend, reader.batch.lane);
    for (*found = false; sound && known && !*found && !reader.finished;) {
        sound = reader_next(&reader, COPY_PAGE, err);
        *found = sound && page_has_ttl(&batch, &reader, &known);
        sound = sound && (!known || batch_check(&batch, "read the fields' TTLs", err));
    }
    batch_deinit(&batch);
    reader_deinit(&reader);
    return sound;
}
