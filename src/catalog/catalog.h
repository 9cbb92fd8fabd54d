/* The catalog: the rules that say which keys belong to which feature. docs/storage-format.md gives
 * its stored form. A catalog belongs to one thread, and does not change once it is shared. */
#pragma once

#include "backend/slot.h"
#include "base/mem.h"
#include "base/pattern.h"

#define RESERVED_PREFIX "kf:"

enum { CATALOG_FORMAT = 1, RULE_ID_LEN = 4, GENERATION_LEN = 8 };

enum rule_kind { RULE_PACK, RULE_KINDS };

/* A rule goes one step at a time, and each step waits for every proxy, so two proxies are never
 * more than one apart. */
enum rule_state {
    RULE_ANNOUNCED, /* proxies look in both places, and move nothing */
    RULE_FILLING,   /* keys are moving in */
    RULE_SETTLED,   /* every key has been seen once */
    RULE_DRAINING,  /* keys are moving out */
    RULE_RETIRED,   /* it has no effect, and its structures await deletion */
    RULE_STATES,
};

struct pattern_list {
    struct pattern **items;
    size_t count, room;
};

struct rule {
    enum rule_kind kind;
    enum rule_state state;
    char id[RULE_ID_LEN + 1]; /* random, and part of the names of its keys */
    int db;
    struct pattern *pattern;
    struct pattern_list excludes;
    struct pattern_list leaving; /* excludes whose keys are still moving out */
    /* The server's listpack limits, as `pack` last found them. `max_field` never changes. */
    int64_t max_field, max_value, max_entries;
};

struct catalog {
    char generation[GENERATION_LEN + 1]; /* empty if Redis holds no catalog */
    int64_t epoch;
    VEC(int) copies; /* the slots that hold one */
    VEC(struct rule) rules;

    /* Kept by the watch. */
    uint64_t serial;
    size_t holders;
};

struct catalog *catalog_new(void);
MUST_CHECK struct catalog *catalog_parse(struct slice json, struct error *err);
struct catalog *catalog_clone(const struct catalog *catalog);
void catalog_free(struct catalog *catalog);
void catalog_write(const struct catalog *catalog, struct buf *json);
bool catalog_same(const struct catalog *a, const struct catalog *b);

/* The rule in effect for a key, or NULL. */
const struct rule *catalog_rule_for(const struct catalog *catalog, int db, struct slice key);
struct rule *catalog_rule_by_id(const struct catalog *catalog, const char *id);
/* Whether any rule is in effect, in `db` or, if that is negative, anywhere. */
bool catalog_has_rules(const struct catalog *catalog, int db);
void catalog_remove(struct catalog *catalog, struct rule *rule);

static inline bool rule_applies(const struct rule *rule, int db)
{
    return rule->state != RULE_RETIRED && rule->db == db;
}

bool rule_covers(const struct rule *rule, struct slice key);
/* Whether the rule may cover a key that `pattern` matches. It errs towards yes. */
bool rule_overlaps(const struct rule *rule, const struct pattern *pattern);
const char *rule_kind_name(const struct rule *rule);
const char *rule_state_name(const struct rule *rule);

bool pattern_list_matches(const struct pattern_list *list, struct slice key);
bool pattern_list_has(const struct pattern_list *list, struct slice text);
/* Adds a pattern unless it is there. */
MUST_CHECK bool pattern_list_add(struct pattern_list *list, struct slice text, struct error *err);
void pattern_list_deinit(struct pattern_list *list);

static inline bool key_is_reserved(struct slice key)
{
    return slice_starts(key, SLICE(RESERVED_PREFIX));
}

/* "kf:KIND:{tag}", a key in `slot`. The name lives as long as the struct. */
struct own_key {
    char text[48];
    size_t len;
};
struct own_key own_key(const char *kind, int slot);
/* Appends ":" and `part`. */
void own_key_extend(struct own_key *key, struct slice part);
#define OWN_KEY_SLICE(key) ((struct slice){(key).text, (key).len})
