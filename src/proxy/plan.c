/* Planning a request: finding its command and keys, and choosing its route. */
#include "proxy/request.h"
#include "proxy/rights.h"
#include "proxy/scripting.h"
#include "proxy/split.h"
#include "proxy/transaction.h"
#include "proxy/verbs.h"
#include "resp/write.h"

enum {
    /* The least that proto-max-bulk-len can be. */
    SURELY_ACCEPTED_BULK = 1 << 20,
    /* A command on keys under a rule is one run of a script, and this keeps that under a second. */
    MOST_KEYS = 100 * 1000,
};

/* The rule whose feature restricts most decides. */
static int rank(const struct rule *rule)
{
    return features[rule->kind]->interposes + features[rule->kind]->scatters;
}

static void note_rule(struct request *request, const struct rule *rule)
{
    request->mixed |= rule && request->rule && rule->kind != request->rule->kind;
    request->scattered |= rule && features[rule->kind]->scatters;
    if (rule && (!request->rule || rank(rule) > rank(request->rule)))
        request->rule = rule;
}

static const struct rule *rule_for(struct request *request, int db, struct slice name)
{
    const struct command *command = request->job.command;
    const struct rule *rule =
        command->flags & COMMAND_CHANNELS
            ? NULL
            : worker_rule_for(request_worker(request), request->job.catalog, db, name);
    return rule && command->own && (int)rule->kind != command->owner ? NULL : rule;
}

void request_find_rules(struct request *request, bool pinned)
{
    request->rule = NULL;
    request->mixed = false;
    VEC_FOREACH (key, request->job.keys) {
        key->rule = rule_for(request, key->db, key->name);
        if (key->rule && pinned && !features[key->rule->kind]->interposes)
            key->rule = NULL;
        if (key->rule)
            key->slot = slot_of(key->name);
        note_rule(request, key->rule);
    }
}

static void add_key(struct request *request, size_t position, int db)
{
    struct job *job = &request->job;
    struct slice name = job->request.args.items[position];
    bool is_key = !(job->command->flags & COMMAND_CHANNELS);
    const struct rule *rule = rule_for(request, db, name);
    /* On a lone server, only a feature cares. */
    int slot = rule || request_worker(request)->backend->cluster ? slot_of(name) : 0;
    VEC_PUSH(job->keys, (struct job_key){name, position, rule, db, slot});
    note_rule(request, rule);
    if (is_key && key_is_reserved(name) && !job->reply.len)
        resp_add_error(&job->reply, "ERR keyfold: keys that start with " RESERVED_PREFIX
                                    " are reserved for keyfold");
}

struct key_search {
    struct request *request;
    int db;
};

static void on_key(void *context, size_t position)
{
    const struct key_search *search = context;
    add_key(search->request, position, search->db);
}

/* MOVE and COPY can write to another database, which COMMAND does not tell. */
static void add_other_database(struct request *request)
{
    int64_t db = -1;
    bool moves = request_is(request, "move");
    if (moves)
        db = slice_int_or(request_arg(request, 2), -1);
    for (size_t i = 3; request_is(request, "copy") && i < request_arg_count(request); i++)
        if (slice_is(request_arg(request, i), "db"))
            db = slice_int_or(request_arg(request, ++i), -1);
    if (db >= 0 && db <= INT32_MAX)
        add_key(request, moves ? 1 : 2, (int)db);
}

/* BY and GET make up key names as they go, so those cannot be pinned. */
static void check_sort_pattern(struct request *request, struct slice text, int db)
{
    if (!slice_contains(text, SLICE("*")))
        return;
    struct slice tail = text, head = slice_split(&tail, '*');
    bool of_hashes = tail.len && slice_contains(slice_head(tail, tail.len - 1), SLICE("->"));
    struct buf glob = {0};
    const char *arrow = of_hashes ? memmem(tail.ptr, tail.len, "->", 2) : text.ptr + text.len;
    for (size_t i = 0; text.ptr + i < arrow; i++) {
        if (i != head.len)
            buf_add_byte(&glob, '\\');
        buf_add_byte(&glob, text.ptr[i]);
    }
    struct pattern *reach = pattern_new_glob(buf_slice(&glob));
    if (key_is_reserved(head))
        resp_add_error(&request->job.reply, "ERR keyfold: keys that start with " RESERVED_PREFIX
                                            " are reserved for keyfold");
    VEC_FOREACH (rule, request->job.catalog->rules)
        if (!request->job.reply.len && !(of_hashes && rule->kind == RULE_PACK) &&
            rule_applies(rule, db) && rule_overlaps(rule, reach))
            resp_add_error(
                &request->job.reply,
                "ERR keyfold: the SORT pattern '%s' reaches keys %s under '%s'%s", quote(text).text,
                rule_adjective(rule), quote(pattern_text(rule->pattern)).text,
                rule->kind == RULE_PACK ? "; leave them native with keyfold pack --exclude" : "");
    pattern_free(reach);
    buf_deinit(&glob);
}

static void check_sort(struct request *request, int db)
{
    for (size_t i = 2; i + 1 < request_arg_count(request) && !request->job.reply.len; i++) {
        if (slice_is(request_arg(request, i), "by") || slice_is(request_arg(request, i), "get"))
            check_sort_pattern(request, request_arg(request, ++i), db);
        else if (slice_is(request_arg(request, i), "store"))
            i++;
    }
}

/* FCALL kf_name 1 key ... is KF.NAME key ..., for clients that send only the commands they know. */
static void unwrap_function(struct request *request)
{
    struct job *job = &request->job;
    struct slice function = request_arg(request, 1);
    if (function.len < 3 || strncasecmp(function.ptr, "kf_", 3) != 0)
        return;
    buf_set(&job->out, function);
    job->out.ptr[2] = '.';
    const struct commands *commands = &request_worker(request)->server->commands;
    const struct command *command = commands_named(commands, buf_slice(&job->out));
    if (!command || !command->own)
        return;
    if (!slice_equal(request_arg(request, 2), SLICE("1"))) {
        resp_add_error(&job->reply, "ERR keyfold: FCALL %s takes one key", quote(function).text);
        return;
    }
    if (request_is(request, "fcall_ro") && (command->flags & COMMAND_WRITE)) {
        resp_add_error(&job->reply,
                       "ERR Can not execute a script with write flag using *_ro command.");
        return;
    }
    job->out.len = 0;
    resp_add_array(&job->out, request_arg_count(request) - 2);
    resp_add_text(&job->out, command->name);
    for (size_t i = 3; i < request_arg_count(request); i++)
        resp_add_bulk(&job->out, request_arg(request, i));
    buf_set(&job->request.raw, buf_slice(&job->out));
    resp_command_index(&job->request);
    job->command =
        commands_resolve(commands, job->request.args.items, job->request.args.count, &job->reply);
}

bool request_resolve(struct request *request, int db)
{
    struct worker *worker = request_worker(request);
    struct job *job = &request->job;
    job->keys.count = job->strands.count = 0;
    request->rule = NULL;
    request->mixed = request->scattered = job->needs_no_pin = false;
    job->replicas = 0;
    job->catalog = watch_hold(worker_catalog(worker));
    job->command = commands_resolve(&worker->server->commands, job->request.args.items,
                                    job->request.args.count, &job->reply);
    if (job->command && (job->command->flags & COMMAND_MOVABLE_KEYS) &&
        slice_starts(job->command->word, SLICE("fcall")))
        unwrap_function(request);
    if (!job->command)
        return false;
    request->verb = worker->server->verbs[job->command->index];
    request->scattered = job->command->own && features[job->command->owner]->scatters;
    command_keys(job->command, job->request.args.items, job->request.args.count, on_key,
                 &(struct key_search){request, db});
    unsigned traits = request->verb ? request->verb->traits : 0;
    if (traits & VERB_CROSSES_DATABASES)
        add_other_database(request);
    if (traits & VERB_SORTS)
        check_sort(request, db);
    for (size_t i = 0; job->request.raw.len > SURELY_ACCEPTED_BULK && i < job->request.args.count;
         i++)
        request->job.bulky |= job->request.args.items[i].len > SURELY_ACCEPTED_BULK;
    return job->reply.len == 0;
}

bool request_in_one_slot(const struct request *request)
{
    VEC_FOREACH (key, request->job.keys)
        if (!backend_joins(request_worker(request)->backend, key->slot, request_slot(request)))
            return false;
    return true;
}

/* Whether the argument is anything but a database in which keyfold keeps something. */
static bool is_free_database(const struct request *request, size_t position)
{
    int64_t db = slice_int_or(request_arg(request, position), -1);
    VEC_FOREACH (rule, request->job.catalog->rules)
        if (rule->db == db || rule->kind == RULE_QUEUES)
            return false;
    return db != 0;
}

bool request_sweeps_keyspace(const struct request *request)
{
    const struct command *command = request->job.command;
    if (request_is(request, "swapdb") && is_free_database(request, 1) &&
        is_free_database(request, 2))
        return false;
    return request->job.catalog->rules.count && !command->specs.count &&
           (command->flags & COMMAND_KEYSPACE) &&
           (command->flags & (COMMAND_READONLY | COMMAND_WRITE));
}

/* XREAD and XREADGROUP block only when told to. */
static bool may_block(const struct request *request)
{
    if (request->verb && (request->verb->traits & VERB_SLOW))
        return true;
    if (!(request->job.command->flags & COMMAND_BLOCKING))
        return false;
    if (!slice_starts(slice_of(request->job.command->name), SLICE("xread")))
        return true;
    for (size_t i = 1; i < request_arg_count(request); i++)
        if (slice_is(request_arg(request, i), "block"))
            return true;
    return false;
}

static enum route refuse(struct request *request, const char *format, ...) PRINTF_LIKE(2);
static enum route refuse(struct request *request, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    request->job.reply.len = 0;
    resp_add_verror(&request->job.reply, format, args);
    va_end(args);
    return ROUTE_ANSWERED;
}

void request_refuse_keys(struct request *request, const char *what)
{
    const struct job_key *key = request->job.keys.items;
    while (key->rule != request->rule)
        key++;
    refuse(request, "ERR keyfold: %s is not supported on the %s key '%s'", what,
           rule_adjective(request->rule), quote(key->name).text);
}

bool request_plan_interposed(struct request *request, bool in_transaction)
{
    enum rule_kind kind = request_kind(request);
    bool foreign = false;
    VEC_FOREACH (key, request->job.keys)
        foreign |= key->rule && key->rule->kind != kind && features[key->rule->kind]->interposes;
    request->path = PATH_REFUSED;
    request->job.in_transaction = in_transaction;
    if (in_transaction && request->job.command->own)
        refuse(request, "ERR keyfold: %s is not supported inside a transaction",
               verbs_title(request->job.command).text);
    else if (in_transaction && !features[kind]->embed)
        request_refuse_keys(request, "a transaction");
    else if (request_is_script(request))
        request_refuse_keys(request, "a script or function");
    else if (foreign || (request->verb && (request->verb->traits & VERB_SORTS)))
        request_refuse_keys(request, verbs_title(request->job.command).text);
    else
        request->path = features[kind]->plan(request_worker(request)->locals[kind], &request->job);
    request->blocks = request->path == PATH_BLOCKING;
    return request->path != PATH_REFUSED;
}

/* A hash that was spread when its scan began has been gathered since. */
static enum route restart_foreign_cursor(struct request *request)
{
    struct slice cursor = request_arg(request, 2);
    if (slice_int_or(cursor, 0) >> OWN_CURSOR_BIT == 1)
        memset(request->job.request.raw.ptr + (cursor.ptr - request->job.request.raw.ptr), '0',
               cursor.len);
    return ROUTE_PLAIN;
}

static enum route route_by_keys(struct request *request)
{
    struct worker *worker = request_worker(request);
    struct job *job = &request->job;
    if (job->keys.count == 0) {
        if (request_sweeps_keyspace(request))
            return refuse(request, "ERR keyfold: %s is not supported " WHILE_RULES,
                          verbs_title(job->command).text);
        bool everywhere = (job->command->flags & COMMAND_ALL_NODES) ||
                          (request->verb && (request->verb->traits & VERB_EVERYWHERE));
        return everywhere && worker->backend->cluster ? ROUTE_FANOUT : ROUTE_PLAIN;
    }
    if (!request_in_one_slot(request))
        return split_is_possible(request) ? ROUTE_SPLIT : refuse(request, CROSSSLOT_ERROR);
    /* Splitting keeps a read from writing, but MSET is atomic. */
    if ((request->mixed || (request->scattered && job->keys.count > 1)) &&
        split_is_possible(request) && !request_is(request, "mset"))
        return ROUTE_SPLIT;
    if (request_is_interposed(request))
        return !request_plan_interposed(request, false) ? ROUTE_ANSWERED
               : request->mixed                         ? ROUTE_HELD
                                                        : ROUTE_FEATURE;
    if (request->blocks)
        return ROUTE_HELD;
    if (!request->rule)
        return request->verb && request->verb->traits & VERB_SCANS_HASH
                   ? restart_foreign_cursor(request)
                   : ROUTE_PLAIN;
    if (job->keys.count > MOST_KEYS)
        return refuse(request, "ERR keyfold: a command on packed keys may name at most %d keys",
                      MOST_KEYS);
    if (!request->job.bulky)
        request->path =
            features[request->rule->kind]->plan(worker->locals[request->rule->kind], job);
    return request->job.bulky || request->path == PATH_PINNED ? ROUTE_HELD : ROUTE_FEATURE;
}

/* The checks come in the order in which Redis makes them. */
static enum route choose_route(struct request *request)
{
    struct client *client = request->client;
    const struct watch *watch = &client->worker->station.watch;
    bool resolved = request_resolve(request, request->job.lane->db);
    const struct command *command = request->job.command;
    const struct verb *verb = request->verb;
    unsigned traits = verb ? verb->traits : 0;
    if (request->parent)
        return !resolved ? ROUTE_ANSWERED : verb && verb->run ? ROUTE_VERB : route_by_keys(request);

    atomic_store_explicit(&client->profile.command, command, memory_order_relaxed);
    atomic_store_explicit(&client->profile.last_ms, client->conn.loop->now_ms,
                          memory_order_relaxed);
    if (client->unreachable.len) {
        buf_set(&request->job.reply, buf_slice(&client->unreachable));
        return ROUTE_ANSWERED;
    }
    if (command && client->standing != STANDING_ADMITTED && !(command->flags & COMMAND_NO_AUTH))
        return refuse(request, "NOAUTH Authentication required.");
    if (!resolved || !command)
        return ROUTE_ANSWERED;
    if (!rights_allow(request))
        return ROUTE_ANSWERED;
    if (verb && verb->refusal)
        return refuse(request, "ERR keyfold: %s is not supported: %s", verbs_title(command).text,
                      verb->refusal);
    if (client->subscriber && !client_in_resp3(client) && !(traits & VERB_FOR_SUBSCRIBERS))
        return refuse(request,
                      "ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / "
                      "QUIT / RESET are allowed in this context",
                      command->name);
    if (watch->broken.text[0] && !(traits & VERB_LOCAL))
        return refuse(request, "ERR keyfold: %s", watch->broken.text);
    if (transaction_is_open(client) && !(traits & VERB_ENDS_QUEUEING))
        return ROUTE_QUEUED;
    request->blocks = may_block(request);
    return verb && verb->run ? ROUTE_VERB : route_by_keys(request);
}

/* Whether it may touch keys that it does not name, and may not go straight to Redis. */
static bool reaches_unnamed_keys(const struct request *request)
{
    if (!request->verb || !request->job.catalog->rules.count)
        return false;
    return (request->verb->traits & VERB_SORTS) ||
           (request_is_script(request) && !scripting_goes_straight(request));
}

static enum ordering choose_ordering(const struct request *request)
{
    bool keyed = request->job.keys.count;
    /* A refusal by Redis has to spoil the transaction before EXEC is read. */
    if (request->route == ROUTE_ANSWERED || request->route == ROUTE_QUEUED)
        return request->route == ROUTE_QUEUED && !request->job.lane->own ? ORDER_EXCLUSIVE
                                                                         : ORDER_FREE;
    if (request->blocks || request->job.bulky || request->route == ROUTE_FANOUT)
        return ORDER_EXCLUSIVE;
    if (reaches_unnamed_keys(request) || (request->scattered && !request->job.strands.count))
        return ORDER_EXCLUSIVE;
    if (request->route == ROUTE_VERB && !(request->verb->traits & VERB_PIPELINED))
        return ORDER_EXCLUSIVE;
    if (request->route == ROUTE_VERB && (request->verb->traits & VERB_LOCAL))
        return ORDER_FREE;
    return keyed ? ORDER_KEYED : ORDER_KEYLESS;
}

void request_plan(struct request *request)
{
    request->route = choose_route(request);
    if (request->job.command && (request->rule || request->job.command->own))
        request->metered_kind = (int)request_kind(request);
    request->ordering = choose_ordering(request);
    if (request->route != ROUTE_ANSWERED || request->parent)
        return;
    transaction_spoil(request);
    /* A web page can make a browser post commands to a port; Redis hangs up on that too. */
    if (slice_is(request_arg(request, 0), "post") || slice_is(request_arg(request, 0), "host:"))
        conn_close(&request->client->conn, "it speaks HTTP");
}
