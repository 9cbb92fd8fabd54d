#include "proxy/keyspace.h"

#include <ctype.h>

#include "proxy/admin.h"
#include "proxy/scan.h"
#include "resp/write.h"

enum { DEFAULT_COUNT = 10, KEYS_EFFORT = 1000, RANDOM_TRIES = 16, MOST_COUNTS = 4 };

bool keyspace_is_plain(const struct request *request)
{
    const struct backend *backend = request_worker(request)->backend;
    return !backend->cluster && !request->job.catalog->generation[0];
}

static void add_keys(struct buf *out, const struct bag *keys)
{
    resp_add_array(out, bag_count(keys));
    for (size_t i = 0; i < bag_count(keys); i++)
        resp_add_bulk(out, bag_at(keys, i));
}

/* SCAN and KEYS */

static void on_scanned(struct scan *scan, struct slice error)
{
    struct request *request = scan->request;
    if (error.len) {
        request_reply(request, error);
        return;
    }
    if (request_is(request, "scan")) {
        resp_add_array(&request->job.reply, 2);
        resp_add_bulk_int(&request->job.reply, (int64_t)scan_cursor(scan));
    }
    add_keys(&request->job.reply, &scan->keys);
    request_finish(request);
}

/* A catalog may have been written since this thread last looked. */
static void on_plain_listing(struct call *call, enum call_outcome outcome, struct slice reply)
{
    struct request *request = CONTAINER_OF(call, struct request, job.call);
    if (resp_is_error(reply) || !slice_contains(reply, SLICE("\n" RESERVED_PREFIX))) {
        request_conclude(request, outcome, reply);
        return;
    }
    struct bag keys = {0};
    if (request_is(request, "scan")) {
        resp_add_array(&request->job.reply, (size_t)resp_next(&reply).number);
        buf_add(&request->job.reply, resp_take(&reply));
    }
    scan_gather_visible(request, &keys, reply);
    add_keys(&request->job.reply, &keys);
    bag_deinit(&keys);
    request_finish(request);
}

static bool parse_cursor(struct slice text, uint64_t *cursor)
{
    *cursor = 0;
    for (size_t i = 0; i < text.len; i++)
        if (!isdigit((unsigned char)text.ptr[i]) || __builtin_mul_overflow(*cursor, 10, cursor) ||
            __builtin_add_overflow(*cursor, text.ptr[i] - '0', cursor))
            return false;
    return true;
}

/* Returns an error, or NULL. */
static const char *parse_scan(const struct request *request, struct scan *scan)
{
    int64_t count = DEFAULT_COUNT;
    for (size_t i = 2; i < request_arg_count(request); i += 2) {
        struct slice name =
                         i + 1 < request_arg_count(request) ? request_arg(request, i) : SLICE(""),
                     value = request_arg(request, i + 1);
        if (slice_is(name, "match"))
            scan->glob = value;
        else if (slice_is(name, "type"))
            scan->type = value.len ? value : SLICE(" ");
        else if (slice_is(name, "count") && !slice_to_int(value, &count))
            return NOT_AN_INTEGER;
        else if (!slice_is(name, "count") || count < 1)
            return SYNTAX_ERROR;
    }
    scan->wanted = scan->effort = (size_t)count;
    return NULL;
}

static void start(struct scan *scan, uint64_t cursor)
{
    scan->done = on_scanned;
    if (scan->glob.len > PATTERN_MAX_GLOB)
        request_fail(scan->request, LONG_PATTERN_ERROR, PATTERN_MAX_GLOB);
    else
        scan_start(scan, cursor);
}

void keyspace_scan(struct request *request)
{
    uint64_t cursor;
    bool valid = parse_cursor(request_arg(request, 1), &cursor);
    if (keyspace_is_plain(request) && !(valid && scan_owns_cursor(cursor))) {
        request_send(request, buf_slice(&request->job.request.raw), NULL, on_plain_listing);
        return;
    }
    struct scan *scan = scan_new(request);
    const char *error = valid ? parse_scan(request, scan) : "ERR invalid cursor";
    scan->bounded = true;
    if (error)
        request_fail(request, "%s", error);
    else
        start(scan, cursor);
}

void keyspace_keys(struct request *request)
{
    if (keyspace_is_plain(request)) {
        request_send(request, buf_slice(&request->job.request.raw), NULL, on_plain_listing);
        return;
    }
    struct scan *scan = scan_new(request);
    scan->glob = request_arg(request, 1);
    scan->wanted = SIZE_MAX;
    scan->effort = KEYS_EFFORT;
    start(scan, 0);
}

/* RANDOMKEY: a random stored key, or a random one of those that it holds. */

static void try_random(struct scan *scan);

static void pick(struct scan *scan, struct slice error)
{
    struct request *request = scan->request;
    size_t count = bag_count(&scan->keys);
    if (error.len)
        buf_add(&request->job.reply, error);
    else if (count)
        resp_add_bulk(&request->job.reply, bag_at(&scan->keys, random_u64() % count));
    else
        resp_add_null(&request->job.reply, request->job.lane->resp3);
    request_finish(request);
}

static void on_random_listing(struct listing *listing, struct slice error)
{
    struct scan *scan = CONTAINER_OF(listing, struct scan, listing);
    if (error.len || bag_count(&scan->keys))
        pick(scan, error);
    else
        try_random(scan);
}

static void on_random(struct batch *batch)
{
    struct request *request = batch->owner;
    struct scan *scan = request->state;
    struct resp_item key = resp_peek(batch_reply(batch, 0));
    if (key.type == RESP_ERROR || (key.type == RESP_STRING && scan_shows(request, key.text))) {
        request_reply(request, batch_reply(batch, 0));
        return;
    }
    VEC_FOREACH (stage, scan->stages) {
        scan->listing = (struct listing){stage->rule, request->job.own_lane, .effort = 1,
                                         .keys = &scan->keys, .done = on_random_listing};
        if (stage->rule && features[stage->rule->kind]->position_of &&
            features[stage->rule->kind]->position_of(stage->rule, key.text,
                                                     &scan->listing.position)) {
            features[stage->rule->kind]->list(batch->backend, &scan->listing);
            return;
        }
    }
    try_random(scan);
}

static void try_random(struct scan *scan)
{
    struct batch *batch = request_batch(scan->request, scan->request->job.own_lane);
    if (scan->rounds++ == RANDOM_TRIES) {
        scan->rounds = 0;
        scan_start(scan, 0);
        return;
    }
    struct node *node =
        batch->backend->primaries.items[random_u64() % batch->backend->primaries.count];
    resp_add_command(&batch_add_node(batch, node, CALL_REPEATABLE)->request, "RANDOMKEY");
    batch_start(batch, on_random);
}

void keyspace_random(struct request *request)
{

    struct scan *scan = scan_new(request);
    scan->wanted = 1;
    scan->effort = KEYS_EFFORT;
    scan->done = pick;
    try_random(scan);
}

/* DBSIZE: what is stored, less keyfold's own keys, plus the keys in those. */

struct sizing {
    struct request *request;
    struct tally tally;
    size_t next_rule;
    int64_t hidden; /* keys in the rules' own, less those */
    int64_t stored; /* before the rules were counted */
    int counts;
};

static void on_tally(struct tally *tally, struct slice error);

/* The rules' own keys come and go in the background, so a count during which the number stored has
 * changed is taken again. Not where that means visiting every bucket. */
static void on_stored_sizes(struct batch *batch)
{
    struct request *request = batch->owner;
    struct sizing *sizing = request->state;
    int64_t stored = 0;
    int most = catalog_has_kind(request->job.catalog, RULE_PACK) ? 1 : MOST_COUNTS;
    for (size_t i = 0; i < batch->count; i++)
        stored +=
            resp_peek(batch_reply(batch, i)).number * (batch_step(batch, i)->call.node ? 1 : -1);
    if (batch_first_error(batch).len) {
        request_reply(request, batch_first_error(batch));
    } else if (request->job.catalog->rules.count && sizing->counts < most &&
               (!sizing->counts || stored != sizing->stored)) {
        *sizing = (struct sizing){request, .stored = stored, .counts = sizing->counts + 1};
        on_tally(&sizing->tally, SLICE(""));
    } else {
        resp_add_int(&request->job.reply, MAX_OF(stored + sizing->hidden, 0));
        request_finish(request);
    }
}

static void count_stored(struct request *request)
{
    struct batch *batch = request_batch(request, request->job.own_lane);
    batch_add_primaries(batch, CALL_REPEATABLE, "DBSIZE");
    for (size_t i = 0; batch->lane->db == 0 && i < request->job.catalog->copies.count; i++) {
        int slot = request->job.catalog->copies.items[i];
        struct own_key keys[] = {catalog_key(slot), scripts_key(slot)};
        for (size_t n = 0; n < COUNT_OF(keys); n++)
            resp_add_command(&batch_add(batch, slot, CALL_REPEATABLE)->request, "EXISTS %b",
                             OWN_KEY_SLICE(keys[n]));
    }
    batch_start(batch, on_stored_sizes);
}

static void on_tally(struct tally *tally, struct slice error)
{
    struct sizing *sizing = CONTAINER_OF(tally, struct sizing, tally);
    struct request *request = sizing->request;
    const struct catalog *catalog = request->job.catalog;
    if (error.len) {
        request_reply(request, error);
        return;
    }
    sizing->hidden += tally->keys - tally->stored;
    while (sizing->next_rule < catalog->rules.count) {
        const struct rule *rule = &catalog->rules.items[sizing->next_rule++];
        if (rule->db == request->job.lane->db || rule->kind == RULE_QUEUES) {
            *tally = (struct tally){rule, request->job.own_lane, .done = on_tally};
            features[rule->kind]->count(request_worker(request)->backend, tally);
            return;
        }
    }
    count_stored(request);
}

void keyspace_size(struct request *request)
{
    struct sizing *sizing = request_new_state(request, sizeof(*sizing), free);
    sizing->request = request;
    count_stored(request);
}

/* FLUSHDB and FLUSHALL */

static void on_flushed(struct batch *batch)
{
    struct request *request = batch->owner;
    request->client->written_nodes = UINT64_MAX;
    worker_note_flush(request_worker(request));
    request_reply(request, admin_verdict(batch));
}

bool keyspace_flush_hits_catalog(const struct request *request)
{
    return request->job.catalog->rules.count &&
           (request_is(request, "flushall") || request->job.lane->db == 0);
}

static void flush(struct request *request)
{
    struct job *job = &request->job;
    if (keyspace_flush_hits_catalog(request)) {
        struct batch *batch = request_batch(request, request_worker(request)->backend->control);
        store_add_flush(batch, job->catalog, job->request.args.items, job->request.args.count);
        batch_start(batch, on_flushed);
    } else {
        batch_start(admin_to_primaries(request, 0), on_flushed);
    }
}

static void on_drained(struct drainage *drainage, struct slice error)
{
    if (error.len)
        request_reply(drainage->owner, error);
    else
        flush(drainage->owner);
}

void keyspace_flush(struct request *request)
{
    struct slice mode = request_arg(request, 1);
    if (request_arg_count(request) > 2 ||
        (request_arg_count(request) == 2 && !slice_is(mode, "sync") && !slice_is(mode, "async"))) {
        request_fail(request, SYNTAX_ERROR);
        return;
    }
    VEC_FOREACH (rule, request->job.catalog->rules) {
        if (rule->kind == RULE_SPREAD &&
            (rule->state == RULE_FILLING || rule->state == RULE_DRAINING) &&
            (request_is(request, "flushall") || rule->db == request->job.lane->db)) {
            request_fail(
                request,
                "ERR keyfold: a flush is not supported until the hash '%s' has finished %s",
                quote(pattern_prefix(rule->pattern)).text, rule_state_name(rule));
            return;
        }
    }
    struct drainage *drainage = request_new_state(request, sizeof(*drainage), free);
    *drainage = (struct drainage){request->job.catalog,
                                  request_is(request, "flushall") ? -1 : request->job.lane->db,
                                  on_drained, request};
    features[RULE_PERSIST]->drain(request_worker(request)->locals[RULE_PERSIST], drainage);
}
