/* How large a spread hash is, and emptying it. */
#include "resp/write.h"
#include "spread/whole.h"

static void on_measured(struct work *work)
{
    struct job *job = work->job;
    int64_t size = layout_take_size(&work->batch);
    if (command_is(job, "hlen"))
        resp_add_int(&job->reply, size);
    else if (command_is(job, "type"))
        buf_add(&job->reply, size ? SLICE("+hash\r\n") : SLICE("+none\r\n"));
    else if (command_is(job, "exists") || command_is(job, "touch"))
        resp_add_int(&job->reply, size > 0);
    else if (command_is(job, "persist"))
        resp_add_int(&job->reply, 0);
    else
        resp_add_int(&job->reply, size ? -1 : -2);
    work_finish(work);
}

void whole_measure(struct backend *backend, struct job *job)
{
    struct work *work = work_new(sizeof(*work), backend, job);
    layout_ask_size(&work->batch, work->rule);
    work_run(work, on_measured);
}

struct deletion {
    struct work work;
    int64_t fields;
    bool frozen[MOST_PARTITIONS]; /* by origin */
};

static void count_deleted(struct deletion *deletion)
{
    for (size_t i = 0; i < deletion->work.batch.count; i++) {
        struct slice reply = batch_reply(&deletion->work.batch, i);
        struct resp_item item = resp_next(&reply);
        deletion->fields += item.type == RESP_ARRAY ? resp_next(&reply).number : item.number;
        deletion->frozen[i] = deletion->work.rule->frozen || resp_next(&reply).number;
    }
}

static void on_deleted(struct work *work)
{
    struct deletion *deletion = (struct deletion *)work;
    count_deleted(deletion);
    resp_add_int(&work->job->reply, deletion->fields > 0);
    work_finish(work);
}

static void empty_destination(struct deletion *deletion, size_t destination)
{
    const struct rule *rule = deletion->work.rule;
    VEC(size_t) closed = {0};
    for (size_t p = 0; p < rule->slots.count; p++)
        if (p % layout_destinations(rule) == destination &&
            deletion->frozen[layout_origins(rule) > 1 ? p : 0])
            VEC_PUSH(closed, p);
    struct step *step = end_add_script(&deletion->work.batch, layout_destination(rule, destination),
                                       0, &spread_scripts.empty, 1 + closed.count);
    resp_add_text(&step->request, "");
    VEC_FOREACH (partition, closed)
        resp_add_bulk_int(&step->request, (int64_t)*partition);
    end_finish_script(step);
    VEC_FREE(closed);
}

static void on_origins_emptied(struct work *work)
{
    count_deleted((struct deletion *)work);
    batch_clear(&work->batch);
    for (size_t i = 0; i < layout_destinations(work->rule); i++) {
        if (layout_is_moving(work->rule))
            empty_destination((struct deletion *)work, i);
        else
            end_add_command(&work->batch, layout_partition(work->rule, i), 0, "UNLINK %b");
    }
    work_run(work, on_deleted);
}

void whole_delete(struct backend *backend, struct job *job)
{
    struct work *work = work_new(sizeof(struct deletion), backend, job);
    for (size_t i = 0; i < layout_origins(work->rule); i++)
        end_finish_script(end_add_script(&work->batch, layout_origin(work->rule, i), 0,
                                         &spread_scripts.empty, 0));
    work_run(work, on_origins_emptied);
}
