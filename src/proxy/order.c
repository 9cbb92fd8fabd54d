#include "proxy/order.h"

/* Past this many comparisons, waiting is cheaper than finding out. */
enum { MOST_COMPARISONS = 4096 };

static uint32_t *busy_count(struct client *client, uint32_t strand)
{
    return &client->worker->busy_keys[(strand + (uint64_t)client->profile.id * 40503) % BUSY_KEYS];
}

static bool retries_plain_keys(const struct client *client)
{
    return client->worker->backend->cluster || client->worker->backend->sentinel;
}

static bool is_tracked(const struct request *request)
{
    return retries_plain_keys(request->client) || request->job.catalog->rules.count;
}

static bool is_gathered_write(const struct request *request)
{
    return request->route == ROUTE_FEATURE && request->path == PATH_WRITE && request->job.lane->own;
}

static bool is_slow_write(const struct request *request)
{
    bool direct =
        request->route == ROUTE_PLAIN || is_gathered_write(request) || request->route == ROUTE_VERB;
    return request->ordering == ORDER_KEYED && request_may_write(request) && !direct;
}

/* The last request in flight that shares a key with this one, or NULL. `*unsure` says that there
 * were too many to look through. */
static struct request *find_rival(struct request *request, bool *unsure)
{
    struct client *client = request->client;
    bool plain = request->route == ROUTE_PLAIN && !retries_plain_keys(client);
    struct request *rival = NULL;
    size_t comparisons = 0;
    *unsure = false;
    if (plain && !client->flight.featured)
        return NULL;
    VEC_FOREACH (strand, request->job.strands) {
        for (struct request *other = client->first;
             *busy_count(client, *strand) && other != request; other = other->next) {
            if (!other->flight.tracked || (plain && !other->flight.featured))
                continue;
            comparisons += other->job.strands.count;
            if ((*unsure = comparisons > MOST_COMPARISONS))
                return NULL;
            VEC_FOREACH (theirs, other->job.strands)
                rival = *theirs == *strand ? other : rival;
        }
    }
    return rival;
}

static bool can_ride(const struct request *leader, const struct request *request)
{
    struct worker *worker = request_worker(request);
    if (leader->job.keys.count != 1 || request->job.keys.count != 1 ||
        leader->route != request->route)
        return false;
    if (request->route == ROUTE_PLAIN)
        return backend_would_follow(worker->backend, &leader->job.call, request_slot(request),
                                    request->job.lane);
    return request->route == ROUTE_FEATURE && request->job.lane->own &&
           leader->rule == request->rule && !leader->hold &&
           request_kind(leader) == request_kind(request) &&
           features[request_kind(request)]->can_follow &&
           features[request_kind(request)]->can_follow(worker->locals[request_kind(request)],
                                                       &leader->job, &request->job);
}

static void set_chained(struct request *request)
{
    struct job *job = &request->job;
    job->chained = request->flight.leader || request->flight.rider;
    job->call.flags =
        job->chained ? job->call.flags | CALL_ONCE : job->call.flags & ~(unsigned)CALL_ONCE;
}

static bool may_start(struct request *request)
{
    const struct flight *flight = &request->client->flight;
    if (request->ordering == ORDER_FREE || flight->requests == 0)
        return true;
    if (request->ordering == ORDER_EXCLUSIVE || flight->parked ||
        flight->serial != request->job.catalog->serial)
        return false;
    if (!is_tracked(request))
        return true;
    if (request->ordering == ORDER_KEYLESS)
        return flight->keyless == flight->requests;
    /* On a lone server, a write must not overtake one that takes another way, whatever their keys:
     * whoever pops a job's id expects to find the job. */
    if (!request_worker(request)->backend->cluster && request_may_write(request) &&
        ((flight->slow_writes && !is_slow_write(request)) ||
         (flight->gathered_writes && !is_gathered_write(request))))
        return false;

    bool unsure;
    struct request *rival = find_rival(request, &unsure);
    if (!rival || !can_ride(rival, request))
        return !rival && !unsure;
    rival->flight.rider = request;
    request->flight.leader = rival;
    set_chained(rival);
    set_chained(request);
    return true;
}

static void count(struct request *request, size_t change)
{
    struct client *client = request->client;
    const struct flight_record *record = &request->flight;
    client->flight.requests += change;
    client->flight.keyless += record->keyless * change;
    client->flight.featured += record->featured * change;
    client->flight.gathered_writes += record->gathered_write * change;
    client->flight.slow_writes += record->slow_write * change;
    for (size_t i = 0; record->tracked && i < request->job.strands.count; i++)
        *busy_count(client, request->job.strands.items[i]) += (uint32_t)change;
}

static void start(struct request *request)
{
    struct client *client = request->client;
    struct flight_record *record = &request->flight;
    if (request->ordering != ORDER_FREE) {
        record->flying = true;
        record->keyless = request->ordering == ORDER_KEYLESS;
        record->tracked = request->ordering == ORDER_KEYED && is_tracked(request);
        record->featured = record->tracked && request->route != ROUTE_PLAIN;
        record->gathered_write = is_gathered_write(request);
        record->slow_write = is_slow_write(request);
        count(request, 1);
        client->flight.exclusive = request->ordering == ORDER_EXCLUSIVE ? request : NULL;
        client->flight.serial = request->job.catalog->serial;
    }
    request_run(request);
}

void order_submit(struct request *request)
{
    if (request->ordering == ORDER_KEYED && is_tracked(request) && !request->job.strands.count)
        VEC_FOREACH (key, request->job.keys)
            job_add_strand(&request->job, key->name);
    request->client->waiting = request;
    order_retry(request->client);
}

void order_retry(struct client *client)
{
    struct request *request = client->waiting;
    if (request && may_start(request)) {
        client->waiting = NULL;
        start(request);
    }
}

void order_unblock(struct client *client, const char *how)
{
    struct request *request = client->flight.exclusive;
    if (!request || !request->blocks)
        return;
    if (request->route == ROUTE_FEATURE) {
        enum rule_kind kind = request_kind(request);
        if (client->profile.blocked)
            features[kind]->interrupt(client->worker->locals[kind], &request->job, how);
        return;
    }
    backend_cancel(&request->job.call, how);
    for (size_t i = 0; request->batch && i < request->batch->count; i++)
        backend_cancel(&batch_step(request->batch, i)->call, how);
}

void order_abandon(struct client *client)
{
    struct request *request = client->waiting;
    client->waiting = NULL;
    if (request)
        request_fail(request, "ERR keyfold: the request was cancelled");
    else
        order_unblock(client, NULL);
}

static void unchain(struct request *request)
{
    struct request *leader = request->flight.leader, *rider = request->flight.rider;
    request->flight.leader = request->flight.rider = NULL;
    set_chained(request);
    if (leader) {
        leader->flight.rider = NULL;
        set_chained(leader);
    }
    if (rider) {
        rider->flight.leader = NULL;
        set_chained(rider);
    }
}

static bool replay_is_due(const struct client *client)
{
    return client->flight.parked && client->flight.parked == client->flight.requests;
}

void order_replay(struct client *client)
{
    if (!replay_is_due(client))
        return;
    struct request *request = client->first;
    while (!request->flight.parked)
        request = request->next;
    request->flight.parked = false;
    client->flight.parked--;
    unchain(request);
    /* Planning it again resets its keys, and nothing new starts while any is parked or stale. */
    count(request, (size_t)-1);
    request->flight.tracked = false;
    count(request, 1);
    client->flight.serial = 0;
    request_restart(request);
}

void order_park(struct request *request)
{
    request->flight.parked = true;
    request->client->flight.parked++;
    order_replay(request->client);
}

bool order_overtook(struct request *request)
{
    if (!request_may_write(request) || resp_is_error_code(buf_slice(&request->job.reply), "OOM")) {
        order_park(request);
        return true;
    }
    /* Redis came back between two commands. It is too late for the earlier ones: they keep the
     * error that turned them away. */
    while (request->flight.leader) {
        struct request *oldest = request->flight.leader;
        while (oldest->flight.leader)
            oldest = oldest->flight.leader;
        if (!oldest->flight.parked)
            break;
        oldest->flight.parked = false;
        request->client->flight.parked--;
        if (resp_is_error(buf_slice(&oldest->job.reply)))
            request_finish(oldest);
        else
            request_fail(
                oldest,
                "ERR keyfold: a later write of this key overtook the command; send it again");
    }
    return false;
}

bool order_land(struct request *request)
{
    struct client *client = request->client;
    if (!request->flight.flying)
        return false;
    if (request->job.chained)
        unchain(request);
    count(request, (size_t)-1);
    request->flight = (struct flight_record){0};
    client->flight.exclusive = NULL;
    return replay_is_due(client);
}
