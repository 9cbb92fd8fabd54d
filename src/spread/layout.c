#include "spread/layout.h"

#include "resp/write.h"

enum { SCRIPT_KEYS = 3 };

extern const char lua_spread_origin[], lua_spread_destination[], lua_spread_fill[],
    lua_spread_look[], lua_spread_empty[], lua_spread_vet[];

struct spread_scripts spread_scripts;

__attribute__((constructor)) static void init_scripts(void)
{
    static const char *const flags[] = {
        [ACCESS_READS] = "no-writes", [ACCESS_ADDS] = "", [ACCESS_FREES] = "allow-oom"};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        script_init(&spread_scripts.origin[i], flags[i], lua_spread_origin);
        script_init(&spread_scripts.destination[i], flags[i], lua_spread_destination);
    }
    script_init(&spread_scripts.fill, "", lua_spread_fill);
    script_init(&spread_scripts.look, "no-writes", lua_spread_look);
    script_init(&spread_scripts.empty, "allow-oom", lua_spread_empty);
    script_init(&spread_scripts.vet, "", lua_spread_vet);
}

struct end layout_whole(const struct rule *rule)
{
    int slot = slot_of(layout_key(rule));
    return (struct end){slot, layout_key(rule), .marks = rule_key("x", slot, rule->id)};
}

struct end layout_partition(const struct rule *rule, size_t partition)
{
    int slot = rule->slots.items[partition];
    return (struct end){slot, {0}, rule_key("h", slot, rule->id), rule_key("y", slot, rule->id)};
}

struct end layout_origin(const struct rule *rule, size_t partition)
{
    return rule->state > RULE_SETTLED ? layout_partition(rule, partition) : layout_whole(rule);
}

struct end layout_destination(const struct rule *rule, size_t partition)
{
    return rule->state > RULE_SETTLED ? layout_whole(rule) : layout_partition(rule, partition);
}

struct step *end_add_command(struct batch *batch, struct end end, unsigned flags, const char *words)
{
    struct step *step = batch_add(batch, end.slot, flags);
    resp_add_command(&step->request, words, end_key(&end));
    return step;
}

/* With a key that never exists, a node that is giving the slot away never runs it. */
struct step *end_add_script(struct batch *batch, struct end end, unsigned flags,
                            const struct script *script, size_t args)
{
    struct step *step = batch_add_script(batch, end.slot, flags, script, SCRIPT_KEYS, args);
    struct own_key absent = own_key("absent", end.slot);
    resp_add_bulk(&step->request, end_key(&end));
    resp_add_bulk(&step->request, OWN_KEY_SLICE(end.marks));
    resp_add_bulk(&step->request, OWN_KEY_SLICE(absent));
    return step;
}

void end_finish_script(struct step *step)
{
    script_end(&step->request, SCRIPT_KEYS);
}

void end_add_call(struct batch *batch, struct end end, unsigned flags, const struct script *script,
                  const char *arg)
{
    struct step *step = end_add_script(batch, end, flags, script, 1);
    resp_add_text(&step->request, arg);
    end_finish_script(step);
}

void layout_ask_size(struct batch *batch, const struct rule *rule)
{
    if (rule->state == RULE_RETIRED)
        return;
    for (size_t i = 0; i < layout_origins(rule); i++)
        end_add_command(batch, layout_origin(rule, i), CALL_REPEATABLE, "HLEN %b");
    for (size_t i = 0; i < layout_destinations(rule); i++) {
        struct end end = layout_destination(rule, i);
        if (layout_is_moving(rule))
            end_add_call(batch, end, CALL_REPEATABLE, &spread_scripts.look, "0");
        else
            end_add_command(batch, end, CALL_REPEATABLE, "HLEN %b");
    }
}

void extent_add_destination(struct extent *extent, struct slice reply)
{
    struct resp_item item = resp_next(&reply);
    if (item.type != RESP_ARRAY) {
        extent->at_destinations += item.number;
        return;
    }
    extent->at_destinations += resp_next(&reply).number;
    /* The mark may be damaged, and the sum must not overflow. */
    int64_t arrived = resp_next(&reply).number;
    extent->arrived += MAX_OF(0, MIN_OF(arrived, INT64_MAX / MOST_PARTITIONS));
    *(resp_next(&reply).number ? &extent->complete : &extent->open) += 1;
}

struct extent layout_take_extent(const struct batch *batch, const struct rule *rule)
{
    struct extent extent = {0};
    if (rule->state == RULE_RETIRED)
        return extent;
    size_t origins = layout_origins(rule);
    for (size_t i = 0; i < origins; i++)
        extent.at_origins += resp_peek(batch_reply(batch, i)).number;
    for (size_t i = 0; i < layout_destinations(rule); i++)
        extent_add_destination(&extent, batch_reply(batch, origins + i));
    return extent;
}

int64_t extent_size(struct extent extent)
{
    bool origins_count = extent.open || !extent.complete;
    return extent.at_destinations +
           (origins_count ? MAX_OF(extent.at_origins - extent.arrived, 0) : 0);
}
