#include "pack/reads.h"

#include <assert.h>

#include "resp/write.h"

/* How far off a deadline must be, by the last reading of Redis's clock, to need no closer look. */
enum { SURELY_LIVE_MS = 1000 };
/* After this many reads in a row have found native keys, the next looks there first. */
enum { LONG_STREAK = 8 };
/* The first of the two values that the script gives for a key. */
enum { FOUND_NATIVE, FOUND_PACKED, FOUND_STALE };

struct read_plan {
    struct pack_job head;
    struct bucket bucket; /* of the HMGET */
    unsigned guesses;
    bool scripted, looked_natively, looked_in_bucket;
};
static_assert(sizeof(struct read_plan) <= sizeof(((struct job *)0)->scratch), "it must fit");

static struct read_plan *plan_of(const struct job *job)
{
    return (struct read_plan *)&job->scratch;
}

static bool wants_presence(const struct job *job)
{
    return plan_of(job)->head.local->shared->verbs[job->command->index].reads == READS_PRESENCE;
}

static bool wants_array(const struct job *job)
{
    return plan_of(job)->head.local->shared->verbs[job->command->index].reads == READS_VALUES;
}

void reads_add_value(struct pack_local *local, struct buf *out, struct slice body)
{
    local->scratch.len = 0;
    if (codec_decode(body, &local->scratch))
        resp_add_bulk(out, buf_slice(&local->scratch));
    else
        resp_add_error(out, BUCKET_DAMAGED);
}

static void send_call(struct job *job, struct slice request, const struct script *script,
                      void (*done)(struct call *, enum call_outcome, struct slice))
{
    job->call = (struct call){
        .request = request,
        .lane = job->own_lane,
        .slot = job->keys.items[0].slot,
        .flags = CALL_REPEATABLE | (job->chained ? CALL_ONCE : 0),
        .serial = job->catalog->serial,
        .script = script,
        .done = done,
    };
    backend_send(plan_of(job)->head.local->backend, &job->call);
}

static void guess_again(struct job *job, void (*send)(struct job *job))
{
    if (job->chained)
        job->end(job, JOB_BOUNCED);
    else if (++plan_of(job)->guesses > BUCKET_MOST_GUESSES)
        job_end_with(job, CALL_REPLIED, SLICE("-" BUCKET_DAMAGED "\r\n"));
    else
        send(job);
}

static void send_script(struct job *job);

static void on_script(struct call *call, enum call_outcome outcome, struct slice reply)
{
    struct job *job = CONTAINER_OF(call, struct job, call);
    struct pack_local *local = plan_of(job)->head.local;
    if (resp_is_error(reply)) {
        job_end_with(job, outcome, reply);
        return;
    }
    const struct bucket *buckets = (const struct bucket *)job->notes.ptr;
    bool stale = false;
    int64_t present = 0;
    if (wants_array(job))
        resp_add_array(&job->reply, job->keys.count);
    resp_next(&reply);
    VEC_FOREACH (key, job->keys) {
        int64_t found = resp_next(&reply).number;
        struct slice value = resp_take(&reply);
        if (found == FOUND_STALE && key->rule) {
            layout_learn(pack_layout(local, key->rule), buckets[key - job->keys.items],
                         header_open(resp_peek(value)));
            stale = true;
        } else if (wants_presence(job)) {
            present += found == FOUND_PACKED ? 1 : resp_peek(value).number;
        } else if (found == FOUND_PACKED) {
            reads_add_value(local, &job->reply, resp_peek(value).text);
        } else if (!value.len || (wants_array(job) && resp_is_error_code(value, "WRONGTYPE"))) {
            resp_add_null(&job->reply, job->lane->resp3);
        } else {
            buf_add(&job->reply, value);
        }
    }
    if (wants_presence(job))
        resp_add_int(&job->reply, present);
    if (stale) {
        job->reply.len = 0;
        guess_again(job, send_script);
    } else {
        job->end(job, JOB_DONE);
    }
}

static void send_script(struct job *job)
{
    struct pack_local *local = plan_of(job)->head.local;
    size_t keys = job->keys.count;
    VEC_FOREACH (key, job->keys)
        keys += key->rule != NULL;
    plan_of(job)->scripted = true;

    /* The arguments gather in `reply` while the keys go out. */
    struct buf *out = &job->out, *args = &job->reply;
    out->len = job->notes.len = 0;
    script_begin(out, &pack_scripts.read, keys, 1 + 2 * job->keys.count);
    VEC_FOREACH (key, job->keys)
        resp_add_bulk(out, key->name);
    resp_add_text(args, wants_presence(job) ? job->command->name : "get");
    VEC_FOREACH (key, job->keys) {
        struct bucket bucket = key->rule ? pack_locate(local, key) : (struct bucket){0};
        buf_add(&job->notes, (struct slice){(const char *)&bucket, sizeof(bucket)});
        if (key->rule) {
            bucket_add_key(out, key->rule, bucket);
            resp_add_bulk_int(args, bucket.depth);
            resp_add_bulk(args, buf_slice(&local->scratch));
        } else {
            buf_add(args, SLICE("$0\r\n\r\n$0\r\n\r\n"));
        }
    }
    buf_add(out, buf_slice(args));
    args->len = 0;
    script_end(out, keys);
    send_call(job, buf_slice(out), &pack_scripts.read, on_script);
}

static bool is_surely_live(const struct pack_local *local, struct entry entry)
{
    int64_t now = local->backend->loop->now_ms;
    return entry.kind == ENTRY_VALUE &&
           (!entry.deadline ||
            (now < local->shared->clock_good_until_ms &&
             entry.deadline > now + local->shared->clock_lead_ms + SURELY_LIVE_MS));
}

static void answer_one(struct job *job, struct entry entry)
{
    if (wants_array(job))
        resp_add_array(&job->reply, 1);
    if (wants_presence(job))
        resp_add_int(&job->reply, entry.kind == ENTRY_VALUE);
    else if (entry.kind == ENTRY_VALUE)
        reads_add_value(plan_of(job)->head.local, &job->reply, entry.body);
    else
        resp_add_null(&job->reply, job->lane->resp3);
    job->end(job, JOB_DONE);
}

static void send_hmget(struct job *job);

/* A native key wins wherever else it may be, so any sign of one is the answer. */
static void on_native(struct call *call, enum call_outcome outcome, struct slice reply)
{
    struct job *job = CONTAINER_OF(call, struct job, call);
    struct read_plan *plan = plan_of(job);
    struct resp_item found = resp_peek(reply);
    if (found.type == RESP_NULL || (found.type == RESP_INT && found.number == 0)) {
        plan->head.local->native_streak = 0;
        guess_again(job, plan->looked_in_bucket ? send_script : send_hmget);
    } else {
        plan->head.local->native_streak += plan->head.local->native_streak < LONG_STREAK;
        job_end_with(job, outcome, reply);
    }
}

static void send_native(struct job *job)
{
    plan_of(job)->looked_natively = true;
    send_call(job, buf_slice(&job->request.raw), NULL, on_native);
}

static void on_hmget(struct call *call, enum call_outcome outcome, struct slice reply)
{
    struct job *job = CONTAINER_OF(call, struct job, call);
    struct read_plan *plan = plan_of(job);
    const struct rule *rule = job->keys.items[0].rule;
    if (resp_is_error(reply)) {
        job_end_with(job, outcome,
                     resp_is_error_code(reply, "WRONGTYPE") ? SLICE("-" BUCKET_DAMAGED "\r\n")
                                                            : reply);
        return;
    }
    resp_next(&reply);
    struct header header = header_open(resp_next(&reply));
    struct resp_item stored = resp_next(&reply);
    struct entry entry =
        stored.type == RESP_STRING ? codec_open_entry(stored.text) : (struct entry){0};
    if (!header_confirms(header, plan->bucket)) {
        layout_learn(pack_layout(plan->head.local, rule), plan->bucket, header);
        guess_again(job, send_hmget);
    } else if (is_surely_live(plan->head.local, entry) ||
               (entry.kind == ENTRY_NONE && header_settles_miss(header, rule))) {
        plan->head.local->native_streak = 0;
        answer_one(job, entry);
    } else if (entry.kind != ENTRY_VALUE && entry.kind != ENTRY_DAMAGED && !plan->looked_natively &&
               !wants_array(job)) {
        guess_again(job, send_native);
    } else {
        guess_again(job, send_script);
    }
}

static void send_hmget(struct job *job)
{
    struct read_plan *plan = plan_of(job);
    const struct job_key *key = &job->keys.items[0];
    plan->looked_in_bucket = true;
    plan->bucket = pack_locate(plan->head.local, key);
    buf_set(&job->out, SLICE("*4\r\n$5\r\nHMGET\r\n"));
    bucket_add_key(&job->out, key->rule, plan->bucket);
    buf_add(&job->out, SLICE("$0\r\n\r\n"));
    resp_add_bulk(&job->out, buf_slice(&plan->head.local->scratch));
    send_call(job, buf_slice(&job->out), NULL, on_hmget);
}

void reads_run(struct pack_local *local, struct job *job)
{
    *plan_of(job) = (struct read_plan){.head = plan_of(job)->head};
    if (job->keys.count > 1)
        send_script(job);
    else if (local->native_streak == LONG_STREAK && !wants_array(job))
        send_native(job);
    else
        send_hmget(job);
}

bool reads_can_follow(struct pack_local *local, const struct job *leader, const struct job *job)
{
    return !plan_of(leader)->scripted &&
           backend_would_follow(local->backend, &leader->call, job->keys.items[0].slot,
                                job->own_lane);
}
