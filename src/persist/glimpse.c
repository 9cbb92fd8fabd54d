#include "persist/glimpse.h"

#include "persist/fetcher.h"
#include "persist/plan.h"
#include "resp/write.h"

struct glimpse {
    struct fetch fetch;
    struct job *job;
};

static void add_field(struct job *job, struct slice fields, struct slice name)
{
    while (fields.len && !slice_equal(resp_next(&fields).text, name))
        resp_next(&fields);
    if (fields.len)
        buf_add(&job->reply, resp_take(&fields));
    else
        resp_add_null(&job->reply, job->lane->resp3);
}

static void answer(struct job *job, struct slice row, size_t count)
{
    if (job_is(job, "exists")) {
        resp_add_int(&job->reply, count > 0);
    } else if (job_is(job, "hgetall")) {
        resp_add_map(&job->reply, count / 2, job->lane->resp3);
        buf_add(&job->reply, row);
    } else if (job_is(job, "get")) {
        buf_add(&job->reply, row);
        if (!count)
            resp_add_null(&job->reply, job->lane->resp3);
    } else {
        if (job_is(job, "hmget"))
            resp_add_array(&job->reply, job->request.args.count - 2);
        for (size_t i = 2; i < job->request.args.count; i++)
            add_field(job, row, job->request.args.items[i]);
    }
}

static void on_fetched(struct task *task)
{
    struct glimpse *glimpse = CONTAINER_OF(task, struct glimpse, fetch.done);
    struct job *job = glimpse->job;
    if (glimpse->fetch.failed)
        load_add_error(&job->reply, job->keys.items[0].name, buf_slice(&glimpse->fetch.result));
    else
        answer(job, buf_slice(&glimpse->fetch.result), glimpse->fetch.count);
    buf_deinit(&glimpse->fetch.result);
    free(glimpse);
    job->end(job, JOB_DONE);
}

bool glimpse_run(struct job *job)
{
    struct persist_local *local = persist_job(job)->local;
    const struct job_key *key = job->keys.items;
    struct slice error = buf_slice(&job->reply);
    if (job->keys.count != 1 ||
        !(resp_is_error_code(error, "OOM") || resp_is_error_code(error, "MISCONF")))
        return false;
    const struct binding *binding = binding_of(local->shared, key->rule);
    bool of_hashes = job_is(job, "hget") || job_is(job, "hmget") || job_is(job, "hgetall");
    if (!job_is(job, "exists") &&
        !(binding->spec->type == PERSIST_HASH ? of_hashes : job_is(job, "get")))
        return false;
    struct glimpse *glimpse = mem_new(sizeof(*glimpse));
    job->reply.len = 0;
    glimpse->job = job;
    glimpse->fetch = (struct fetch){.id = spec_id_of(binding->spec, key->name),
                                    .timeout_ms = local->backend->options.timeout_ms,
                                    .home = &local->inbox,
                                    .done.run = on_fetched};
    fetcher_submit(binding->fetcher, &glimpse->fetch);
    return true;
}
