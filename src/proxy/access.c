#include "proxy/access.h"

#include <ctype.h>

#include "proxy/transaction.h"
#include "resp/write.h"

struct doorman {
    struct worker *worker;
    struct batch batch;
    VEC(struct client *) asked, waiting;
    bool found_open;
};

/* Logs a scratch connection in as keyfold's user again, under keyfold's name. */
static void add_restoration(struct batch *batch, struct buf *out)
{
    resp_add_command(out, "HELLO 2 AUTH %b %b SETNAME %b", buf_slice(&batch->lane->user),
                     buf_slice(&batch->lane->password), buf_slice(&batch->backend->name));
}

/* RESET logs the connection out if the default user has a password. It is a private one, because
 * Redis hangs up on a connection that is logged out and has much to be sent. */
static void add_question(struct batch *batch)
{
    struct step *step = batch_add(batch, SLOT_ANY, CALL_REPEATABLE | CALL_PRIVATE);
    step->call.more_replies = 2;
    resp_add_command(&step->request, "RESET");
    resp_add_command(&step->request, "PING");
    add_restoration(batch, &step->request);
}

/* Returns an error if there was no answer. */
static struct slice read_answer(const struct batch *batch, bool *open)
{
    struct slice replies = batch_reply(batch, 0), reset = resp_take(&replies);
    if (resp_is_error(reset))
        return reset;
    *open = !resp_is_error_code(replies, "NOAUTH");
    return SLICE("");
}

bool access_find_if_open(struct backend *backend, bool *open, struct error *err)
{
    struct batch batch;
    batch_init(&batch, backend, backend->scratch);
    add_question(&batch);
    bool found = batch_run_checked(&batch, "find out whether Redis needs a password", err) &&
                 !read_answer(&batch, open).len;
    batch_deinit(&batch);
    return found;
}

static void ask(struct doorman *doorman);

static void on_answer(struct batch *batch)
{
    struct doorman *doorman = batch->owner;
    struct slice error = read_answer(batch, &doorman->found_open);
    if (!error.len && doorman->found_open && doorman->worker->tuning.must_authenticate)
        error = SLICE("-DENIED keyfold: Redis no longer needs a password, and the proxy listens "
                      "beyond loopback "
                      "without allow_unauthenticated\r\n");
    VEC_FOREACH (client, doorman->asked) {
        if (!*client)
            continue;
        enum standing standing = doorman->found_open ? STANDING_ADMITTED : STANDING_STRANGER;
        client_set_standing(*client, error.len ? STANDING_UNKNOWN : standing);
        buf_set(&(*client)->unreachable, error);
        conn_resume(&(*client)->conn);
    }
    doorman->asked.count = 0;
    ask(doorman);
}

static void ask(struct doorman *doorman)
{
    if (doorman->batch.pending || !doorman->waiting.count)
        return;
    VEC_FOREACH (client, doorman->waiting)
        VEC_PUSH(doorman->asked, *client);
    doorman->waiting.count = 0;
    batch_clear(&doorman->batch);
    add_question(&doorman->batch);
    batch_start(&doorman->batch, on_answer);
}

void doorman_ask(struct doorman *doorman, struct client *client)
{
    client_set_standing(client, STANDING_ASKING);
    VEC_PUSH(doorman->waiting, client);
    ask(doorman);
}

void doorman_forget(struct doorman *doorman, struct client *client)
{
    if (client->standing != STANDING_ASKING)
        return;
    VEC_FOREACH (other, doorman->asked)
        *other = *other == client ? NULL : *other;
    VEC_FOREACH (other, doorman->waiting)
        *other = *other == client ? NULL : *other;
}

bool doorman_found_open(const struct doorman *doorman)
{
    return doorman->found_open;
}

struct doorman *doorman_new(struct worker *worker)
{
    struct doorman *doorman = mem_new(sizeof(*doorman));
    doorman->worker = worker;
    doorman->found_open = !worker->server->uplink.target.authenticates;
    batch_init(&doorman->batch, worker->backend, worker->backend->scratch);
    doorman->batch.owner = doorman;
    return doorman;
}

void doorman_free(struct doorman *doorman)
{
    batch_deinit(&doorman->batch);
    VEC_FREE(doorman->asked);
    VEC_FREE(doorman->waiting);
    free(doorman);
}

/* Passwords */

static void on_authenticated(struct batch *batch)
{
    struct request *request = batch->owner;
    struct slice reply = batch_reply(batch, 0);
    if (resp_is_error(reply))
        request_reply(request, resp_take(&reply));
    else
        request->then(request);
}

/* The connection is put back as it was, or deleting that user would cut it. */
void access_authenticate(struct request *request, const struct slice *credentials, size_t count,
                         void (*then)(struct request *request))
{
    struct batch *batch = request_batch(request, request_worker(request)->backend->scratch);
    struct buf *out = &batch_add(batch, SLOT_ANY, CALL_REPEATABLE)->request;
    resp_add_array(out, 1 + count);
    resp_add_text(out, "AUTH");
    for (size_t i = 0; i < count; i++)
        resp_add_bulk(out, credentials[i]);
    add_restoration(batch, &batch_add(batch, SLOT_ANY, CALL_REPEATABLE)->request);
    request->then = then;
    batch_start(batch, on_authenticated);
}

/* Permissions */

/* ACL DRYRUN words its verdict more fully than a real refusal does, and clients match on those. */
static void add_refusal(struct buf *out, struct slice verdict)
{
    bool names_user = slice_starts(verdict, SLICE("User "));
    bool of_command =
        slice_starts(slice_from(verdict, verdict.len - MIN_OF(verdict.len, 9)), SLICE("' command"));
    bool of_key =
        slice_starts(slice_from(verdict, verdict.len - MIN_OF(verdict.len, 5)), SLICE("' key"));
    if (of_command && verdict.len)
        resp_add_error(out, "NOPERM %c%.*s",
                       names_user ? verdict.ptr[0] : tolower((unsigned char)verdict.ptr[0]),
                       SLICE_ARG(slice_from(verdict, 1)));
    else if (names_user)
        resp_add_error(out, "NOPERM No permissions to access a %s", of_key ? "key" : "channel");
    else
        resp_add_error(
            out, "NOPERM this user has no permissions to access one of the %s used as arguments",
            of_key ? "keys" : "channels");
}

static void on_verdict(struct call *call, enum call_outcome outcome, struct slice reply)
{
    struct request *request = CONTAINER_OF(call, struct request, job.call);
    struct resp_item verdict = resp_peek(reply);
    if (slice_equal(reply, RESP_OK)) {
        request->permitted = true;
        request_run(request);
        return;
    }
    if (verdict.type == RESP_STRING) {
        add_refusal(&request->job.reply, verdict.text);
    } else if (resp_is_error_code(reply, "NOPERM")) {
        resp_add_error(
            &request->job.reply,
            "ERR keyfold: to serve other users, keyfold's own needs the permission +acl|dryrun");
    } else {
        buf_add(&request->job.reply, reply);
        if (outcome == CALL_REPLIED && slice_starts(verdict.text, SLICE("ERR User '")))
            client_quit(request->client);
    }
    transaction_spoil(request);
    request_finish(request);
}

/* Unlike queueing the command in a MULTI, a dry run does not depend on the user's having MULTI, and
 * works at maxmemory and under MISCONF. */
void access_check(struct request *request)
{
    struct job *job = &request->job;
    struct backend *backend = request_worker(request)->backend;
    struct slice args = buf_slice(&job->request.raw);
    job->out.len = 0;
    resp_add_array(&job->out, 3 + (size_t)resp_next(&args).number);
    resp_add_text(&job->out, "ACL");
    resp_add_text(&job->out, "DRYRUN");
    resp_add_bulk(&job->out, buf_slice(&job->lane->user));
    buf_add(&job->out, args);
    job->call = (struct call){
        .request = buf_slice(&job->out),
        .lane = job->own_lane,
        .slot = request_slot(request),
        .flags = CALL_REPEATABLE | (request->bulky ? CALL_PRIVATE : 0),
        .done = on_verdict,
    };
    backend_send(backend, &job->call);
}
