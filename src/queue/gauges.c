#include "queue/gauges.h"

#include "catalog/prefix.h"
#include "queue/survey.h"

/* Each is a few series, in every proxy's every scrape. */
enum { MOST_QUEUES = 1000 };

static bool read_queue(struct batch *batch, const struct queue *queue, struct exposition *out,
                       struct error *err)
{
    struct queue_stats stats = {0};
    struct slice labels[] = {LABEL_INT(batch->lane->db), queue->name, SLICE("waiting")};
    batch_clear(batch);
    survey_ask_stats(batch, queue);
    if (!batch_run_checked(batch, "count the jobs", err))
        return false;
    for (size_t i = 0; i < batch->count; i++)
        survey_add_stats(&stats, batch_reply(batch, i));
    exposition_add(out, METRIC_QUEUE_DUE, labels, (double)stats.due);
    exposition_add(out, METRIC_QUEUE_LATENESS, labels, (double)stats.late_ms / 1000);
    exposition_add(out, METRIC_QUEUE_JOBS, labels, (double)stats.waiting);
    labels[2] = SLICE("claimed");
    exposition_add(out, METRIC_QUEUE_JOBS, labels, (double)stats.claimed);
    labels[2] = SLICE("dead");
    exposition_add(out, METRIC_QUEUE_JOBS, labels, (double)stats.dead);
    return true;
}

bool queue_gauges_read(struct backend *backend, const struct rule *rule,
                       const struct queue_policies *policies, struct exposition *out,
                       struct error *err)
{
    struct db_list dbs = {0};
    struct bag names = {0};
    size_t room = MOST_QUEUES;
    bool sound = prefix_list_databases(backend, &dbs, err);
    for (size_t i = 0; sound && room && i < dbs.count; i++) {
        struct batch batch;
        batch_init(&batch, backend, backend_own_lane(backend, dbs.items[i], false));
        survey_ask_names(&batch, rule, room);
        bag_clear(&names);
        if ((sound = batch_run_checked(&batch, "list the queues", err)))
            survey_take_names(&batch, &names);
        for (size_t n = 0; sound && room && n < bag_count(&names); n++, room--) {
            struct slice name = bag_at(&names, n);
            sound = read_queue(
                &batch, &(struct queue){rule, name, queue_policy_for(policies, name)}, out, err);
        }
        batch_deinit(&batch);
    }
    bag_deinit(&names);
    VEC_FREE(dbs);
    return sound;
}
