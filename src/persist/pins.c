#include "persist/pins.h"

#include "persist/load.h"
#include "persist/scripts.h"
#include "resp/write.h"

enum { MOST_LOADS = 16 };

struct pinning {
    struct persist_local *local;
    struct pin *pin;
    int change, loads;
    struct batch batch;
    struct vigil vigil;
    struct buf error;
};

static void finish(struct pinning *pinning, enum call_outcome outcome, struct slice reply)
{
    pinning->pin->done(pinning->pin, outcome, reply);
    batch_deinit(&pinning->batch);
    buf_deinit(&pinning->error);
    free(pinning);
}

static void attempt(struct pinning *pinning);

static void on_loaded(struct vigil *vigil)
{
    struct pinning *pinning = vigil->owner;
    if (pinning->error.len)
        finish(pinning, CALL_REPLIED, buf_slice(&pinning->error));
    else
        attempt(pinning);
}

static void on_attempted(struct batch *batch)
{
    struct pinning *pinning = CONTAINER_OF(batch, struct pinning, batch);
    struct pin *pin = pinning->pin;
    const struct binding *binding = binding_of(pinning->local->shared, pin->rule);
    struct slice reply = batch_reply(batch, 0);
    if (!slice_equal(reply, SLICE(":0\r\n"))) {
        pin->token |= !resp_is_error(reply);
        finish(pinning, batch_step(batch, 0)->outcome, reply);
    } else if (binding && pinning->loads++ < MOST_LOADS) {
        pinning->vigil =
            (struct vigil){.error = &pinning->error, .done = on_loaded, .owner = pinning};
        load_await(pinning->local, binding, pin->key, &pinning->vigil);
    } else {
        if (binding)
            load_add_error(&pinning->error, pin->key, SLICE("it keeps leaving Redis"));
        else
            resp_add_error(&pinning->error, LACKS_RULE, quote(slice_of(pin->rule->name)).text);
        finish(pinning, CALL_REPLIED, buf_slice(&pinning->error));
    }
}

static void attempt(struct pinning *pinning)
{
    const struct pin *pin = pinning->pin;
    batch_rebind(&pinning->batch, pin->lane, pin->serial);
    struct step *step =
        scripts_on_key(&pinning->batch, &persist_scripts.pin, pin->rule->id, pin->key, 3);
    /* A hold that is counted twice only lapses, but one given up twice could be another's. */
    if (pinning->change < 0)
        step->call.flags = 0;
    resp_add_bulk_int(&step->request, pinning->change);
    resp_add_bulk_int(&step->request, pin->lease_ms);
    resp_add_bulk_int(&step->request, pin->rule->state == RULE_DRAINING);
    scripts_end(step);
    batch_start(&pinning->batch, on_attempted);
}

static void begin(struct persist_local *local, struct pin *pin, int change)
{
    struct pinning *pinning = mem_new(sizeof(*pinning));
    *pinning = (struct pinning){local, pin, change, .loads = 0};
    batch_init(&pinning->batch, local->backend, pin->lane);
    attempt(pinning);
}

void pins_take(void *local, struct pin *pin)
{
    begin(local, pin, pin->token ? 0 : 1);
}

void pins_release(void *local, struct pin *pin)
{
    begin(local, pin, -1);
}
