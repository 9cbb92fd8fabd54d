#include "pack/preflight.h"

#include "base/units.h"
#include "catalog/census.h"
#include "resp/write.h"

static bool check_overlap(const struct catalog *catalog, const struct rule *rule, struct error *err)
{
    struct slice text = pattern_text(rule->pattern);
    if (key_is_reserved(text))
        return FAIL(err, "keys that start with " RESERVED_PREFIX
                         " are keyfold's own, and cannot be packed");
    const struct rule *other = catalog_find_overlap(catalog, rule);
    return !other ||
           FAIL(
               err,
               "'%s' overlaps the %s rule '%s', and a key can be under only one. Have the wider of "
               "the two leave out the other's pattern with --exclude, or unpack that rule first",
               quote(text).text, rule_kind_name(other), quote(pattern_text(other->pattern)).text);
}

/* Freed memory goes back only when whole pages are free, so count on all that is added and nothing
 * that is freed. */
static bool check_headroom(const struct migration *migration, const struct estimate *all,
                           bool packing, struct error *err)
{
    const struct governor governor = {.max_rss = migration->max_rss};
    for (size_t i = 0; i < all->nodes.count; i++) {
        const struct node_info *node = &migration->before.nodes.items[i];
        const struct node_estimate *estimate = &all->nodes.items[i];
        int64_t limit = governor_limit(&governor, &migration->before, node);
        int64_t peak = node->rss + (packing ? estimate->packed_bytes
                                            : estimate->native_bytes - estimate->packed_bytes);
        int64_t used = node->used_memory + estimate->native_bytes - estimate->packed_bytes;
        if (!packing && estimate->keys && node->maxmemory && used > node->maxmemory)
            return FAIL(err,
                        "too little headroom on %s: unpacked, its data would take about %s, and "
                        "maxmemory is %s. Raise maxmemory first",
                        address_text(&node->node->address).text, units_size(used).text,
                        units_size(node->maxmemory).text);
        if (limit && estimate->keys && peak > limit)
            return FAIL(err,
                        "too little headroom on %s: resident memory would rise from %s to about "
                        "%s, and the limit is %s. "
                        "Free memory, %sor raise --max-rss if the machine has more",
                        address_text(&node->node->address).text, units_size(node->rss).text,
                        units_size(peak).text, units_size(limit).text,
                        packing ? "pack a narrower pattern first, " : "");
    }
    return true;
}

static bool check_leaving(struct migration *migration, const struct rule *rule, struct error *err)
{
    struct estimate estimate = {0};
    bool sound = !rule->leaving.count || (estimate_unpacking(migration->watch->backend, rule, true,
                                                             &migration->before, &estimate, err) &&
                                          check_headroom(migration, &estimate, false, err));
    migration->excluded = estimate.total.keys;
    estimate_deinit(&estimate);
    return sound;
}

static void warn_of_no_gain(const struct migration *migration)
{
    const struct estimate *estimate = &migration->estimate;
    if (!estimate->matching)
        migration->warn(
            "no key that was sampled matches the pattern; the rule is for keys to come");
    else if (estimate->total.packed_bytes > estimate->total.native_bytes)
        migration->warn("so few keys will take more memory packed than they do now");
}

static int64_t calls_of(struct slice info, const char *statistic)
{
    return slice_int_or(resp_pair_field(resp_info_field(info, statistic), ',', "calls"), 0);
}

/* Once keyfold's own scripts have run, the counts of EVAL say nothing, but the cache still does. */
static bool runs_scripts(struct batch *batch, struct node *node)
{
    batch_clear(batch);
    resp_add_command(&batch_add_node(batch, node, CALL_REPEATABLE)->request,
                     "INFO commandstats memory");
    for (const struct script *script = script_first(); script; script = script->next)
        resp_add_command(&batch_add_node(batch, node, CALL_REPEATABLE)->request, "SCRIPT EXISTS %s",
                         script->sha);
    batch_run(batch);
    int64_t own = 0;
    for (size_t i = 1; i < batch->count; i++)
        own += slice_equal(batch_reply(batch, i), SLICE("*1\r\n:1\r\n"));
    struct slice info = resp_peek(batch_reply(batch, 0)).text;
    return slice_int_or(resp_info_field(info, "number_of_cached_scripts"), 0) > own ||
           calls_of(info, "cmdstat_fcall") || calls_of(info, "cmdstat_fcall_ro") ||
           (!own && (calls_of(info, "cmdstat_eval") || calls_of(info, "cmdstat_evalsha")));
}

static void warn_of_scripts(const struct migration *migration)
{
    struct backend *backend = migration->watch->backend;
    struct batch batch;
    bool found = false;
    batch_init(&batch, backend, backend->control);
    for (size_t i = 0; i < backend->primaries.count && !found; i++)
        found = runs_scripts(&batch, backend->primaries.items[i]);
    batch_deinit(&batch);
    if (found)
        migration->warn("the server's statistics show Lua scripts or functions in use. One that "
                        "reaches a packed key without declaring it will get an error; leave such "
                        "keys native with --exclude");
}

bool preflight_pack(struct migration *migration, const struct rule *rule,
                    struct conditions conditions, struct error *err)
{
    struct backend *backend = migration->watch->backend;
    if (!check_overlap(migration->watch->current, rule, err) ||
        !conditions_allow_packing(conditions, err) ||
        !census_refuse_direct(backend, migration->allowed_direct, err) ||
        !info_read(backend, rule->db, &migration->before, err) ||
        !estimate_packing(backend, rule, conditions, &migration->before, &migration->estimate,
                          err) ||
        !check_headroom(migration, &migration->estimate, true, err) ||
        !check_leaving(migration, rule, err))
        return false;
    warn_of_scripts(migration);
    if (!catalog_rule_by_id(migration->watch->current, rule->id))
        warn_of_no_gain(migration);
    return true;
}

bool preflight_unpack(struct migration *migration, const struct rule *rule, struct error *err)
{
    struct backend *backend = migration->watch->backend;
    return info_read(backend, rule->db, &migration->before, err) &&
           estimate_unpacking(backend, rule, false, &migration->before, &migration->estimate,
                              err) &&
           check_headroom(migration, &migration->estimate, false, err);
}
