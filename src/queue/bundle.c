#include "queue/bundle.h"

#include "base/clock.h"
#include "resp/reply.h"

enum { FULL_ERRANDS = 8192, FULL_BYTES = 4 << 20 };

void bundle_add(struct bundle *bundle, const struct errand *errand, int64_t tag)
{
    VEC_PUSH(bundle->items, (struct bundled){*errand, tag, .fate = BUNDLED_NOT_DONE});
    bag_add(&bundle->bytes, errand->id);
    bag_add(&bundle->bytes, errand->payload);
}

bool bundle_is_full(const struct bundle *bundle)
{
    return bundle->items.count >= FULL_ERRANDS || bundle->bytes.bytes.len >= FULL_BYTES;
}

static void on_done(struct errand *errand, enum call_outcome outcome, struct slice result)
{
    struct bundled *item = CONTAINER_OF(errand, struct bundled, errand);
    struct bundle *bundle = errand->owner;
    struct resp_item reply = resp_peek(result);
    struct slice own = SLICE("ERR keyfold: ");
    bundle->pending--;
    item->result = reply.number;
    if (reply.type == RESP_INT) {
        item->fate = BUNDLED_DONE;
        return;
    }
    /* A script that fails half way keeps what it wrote, and its error says where it stopped. */
    if (outcome == CALL_FAILED || slice_contains(reply.text, SLICE("user_script")))
        item->fate = BUNDLED_IN_DOUBT;
    error_set(&bundle->failure, "%s",
              quote(slice_from(reply.text, slice_starts(reply.text, own) ? own.len : 0)).text);
}

bool bundle_run(struct bundle *bundle, struct backend *backend, int db, const struct queue *queue,
                struct error *err)
{
    struct courier *courier = courier_new(backend);
    struct lane *lane = lane_ref(backend_own_lane(backend, db, false));
    backend->loop->now_ms = clock_ms();
    bundle->failure.text[0] = '\0';
    bundle->pending = bundle->items.count;
    for (size_t i = 0; i < bundle->items.count; i++) {
        struct errand *errand = &bundle->items.items[i].errand;
        errand->id = bag_at(&bundle->bytes, 2 * i);
        errand->payload = bag_at(&bundle->bytes, 2 * i + 1);
        errand->done = on_done;
        errand->owner = bundle;
        courier_send(courier, lane, 0, queue, errand);
    }
    while (bundle->pending)
        loop_turn(backend->loop);
    lane_unref(lane);
    courier_free(courier);
    return !bundle->failure.text[0] || FAIL(err, "%s", bundle->failure.text);
}

void bundle_clear(struct bundle *bundle)
{
    bundle->items.count = 0;
    bag_clear(&bundle->bytes);
}

void bundle_deinit(struct bundle *bundle)
{
    VEC_FREE(bundle->items);
    bag_deinit(&bundle->bytes);
}
