#include "analyze/giants.h"

#include "analyze/families.h"
#include "resp/write.h"

enum {
    MOST_SEARCHED = 1000 * 1000, /* names, over all nodes */
    /* Names are cheap and sizes are not, and a giant seldom has a name like a million others. So
     * this share of the search weighs every key, and the rest only those of rare families. */
    THOROUGH_PART = 10,
    COMMON = 1000, /* so many giants are a fair sample of them */
    RARE = 100,    /* names drawn */
};

static void add(struct analysis *analysis, struct slice name, struct giant giant)
{
    if (family_is_one_key(&analysis->families.items[giant.family]))
        giant.weight = 1;
    buf_add(&giant.name, name);
    VEC_PUSH(analysis->giants, giant);
}

void giants_take(struct analysis *analysis, size_t family, size_t node)
{
    struct portion *portion = &analysis->families.items[family].portions[node];
    size_t kept = 0;
    for (size_t i = 0; i < portion->specimens.count; i++) {
        struct specimen specimen = portion->specimens.items[i];
        if (specimen.shape.usage < SPECIMEN_BIG)
            portion->specimens.items[kept++] = specimen;
        else
            add(analysis, bag_at(&portion->names, i),
                (struct giant){{0}, specimen, family, node, portion->scale});
    }
    portion->specimens.count = kept;
}

struct mass {
    size_t count;
    double seen;     /* bytes */
    double inferred; /* in the keys that those stand for */
};

static struct mass weigh_all(const struct analysis *analysis, size_t node)
{
    struct mass mass = {0};
    VEC_FOREACH (giant, analysis->giants) {
        double bytes = giant->node == node ? (double)giant->specimen.shape.usage : 0;
        mass.count += giant->node == node;
        mass.seen += bytes;
        mass.inferred += bytes * (giant->weight - 1);
    }
    return mass;
}

static bool is_worth_searching(const struct analysis *analysis, size_t node)
{
    struct mass mass = weigh_all(analysis, node);
    return mass.count < COMMON &&
           analysis->outlooks[node].unexplained - mass.seen >
               MAX_OF((double)analysis->servers.items[node].data_bytes / 20, SPECIMEN_BIG);
}

static bool is_known(const struct analysis *analysis, struct slice name)
{
    VEC_FOREACH (giant, analysis->giants)
        if (slice_equal(buf_slice(&giant->name), name))
            return true;
    return false;
}

static bool is_rare(const struct analysis *analysis, size_t family)
{
    return analysis->families.items[family].names_drawn < RARE;
}

static void find_in_page(const struct analysis *analysis, struct batch *batch,
                         const struct draw *draw, struct bag *found)
{
    batch_clear(batch);
    for (size_t i = 0; i < bag_count(&draw->names); i++) {
        struct slice name = bag_at(&draw->names, i);
        if (draw->seen > draw->most / THOROUGH_PART &&
            !is_rare(analysis, families_find(analysis, name)))
            continue;
        struct step *step = batch_add(batch, slot_of(name), CALL_REPEATABLE);
        resp_add_command(&step->request, "MEMORY USAGE %b", name);
        step->tag = i;
    }
    batch_run(batch);
    bag_clear(found);
    for (size_t i = 0; i < batch->count; i++) {
        struct slice name = bag_at(&draw->names, batch_step(batch, i)->tag);
        if (resp_peek(batch_reply(batch, i)).number >= SPECIMEN_BIG && !is_known(analysis, name))
            bag_add(found, name);
    }
}

static void add_found(struct analysis *analysis, struct batch *batch, size_t node,
                      const struct draw *draw, const struct bag *found)
{
    struct footprint *server = &analysis->servers.items[node];
    struct specimens specimens = {0};
    sample_measure(batch, server, analysis->families.items->pattern, found, &specimens,
                   &analysis->key_refusal);
    for (size_t i = 0; i < specimens.count; i++) {
        size_t family = families_admit(analysis, bag_at(found, i));
        double reach = (double)draw->most / (is_rare(analysis, family) ? 1 : THOROUGH_PART);
        analysis->families.items[family].portions[node].sampled++;
        add(analysis, bag_at(found, i),
            (struct giant){{0},
                           specimens.items[i],
                           family,
                           node,
                           MAX_OF((double)server->info.keys / reach, 1)});
    }
    VEC_FREE(specimens);
}

static bool search(struct analysis *analysis, struct batch *batch, size_t node, struct error *err)
{
    struct draw draw;
    struct bag found = {0};
    bool sound = true;
    draw_init(&draw, &analysis->servers.items[node],
              MOST_SEARCHED / (int64_t)analysis->servers.count);
    draw.at_random = false;
    analysis->progress.activity = "looking for big keys";
    analysis->progress.total = MIN_OF(draw.most, draw.server->info.keys);
    while (sound && !draw_is_over(&draw) && is_worth_searching(analysis, node)) {
        bag_clear(&draw.names);
        sound = draw_page(&draw, batch, err);
        find_in_page(analysis, batch, &draw, &found);
        add_found(analysis, batch, node, &draw, &found);
        analysis->progress.done = draw.seen;
        analysis->progress.show(&analysis->progress);
    }
    bag_deinit(&found);
    draw_deinit(&draw);
    return sound;
}

static bool was_all_weighed(const struct analysis *analysis, size_t node)
{
    VEC_FOREACH (family, analysis->families)
        if (family->portions[node].scale > 1)
            return false;
    return true;
}

bool giants_account(struct analysis *analysis, struct batch *batch, size_t node, struct error *err)
{
    if (!was_all_weighed(analysis, node) && !analysis->key_refusal.text[0] &&
        !search(analysis, batch, node, err))
        return false;
    struct mass mass = weigh_all(analysis, node);
    /* Statistics and the like leave about a megabyte unexplained on any server. */
    double room = analysis->outlooks[node].unexplained - mass.seen - SPECIMEN_BIG;
    double credit = room > 0 && mass.inferred ? MIN_OF(room / mass.inferred, 1) : 0;
    VEC_FOREACH (giant, analysis->giants) {
        if (giant->node != node)
            continue;
        giant->weight = 1 + (giant->weight - 1) * credit;
        struct forecast forecast =
            forecast_make(&analysis->servers.items[node], analysis->limits,
                          &(struct specimens){&giant->specimen, 1, 1}, giant->weight);
        forecast_add(&analysis->families.items[giant->family].portions[node].forecast, &forecast);
        analysis->outlooks[node].unexplained -= forecast.bytes;
    }
    return true;
}
