/* The [persist NAME] sections. They do not change once finished, so threads share them. */
#pragma once

#include "base/setting.h"
#include "catalog/catalog.h"
#include "sql/sql.h"

enum persist_type { PERSIST_STRING, PERSIST_HASH, PERSIST_JSON };
enum on_delete { ON_DELETE_DELETE, ON_DELETE_EVICT };

struct persist_spec {
    char *name;
    char *match, *database, *database_id, *table_name, *id_column, *value_column, *column_names;
    int type, on_delete;
    bool create_table;
    int64_t redis_db, delay_ms, idle_ms, absent_ms, max_dirty, max_rows_per_s, replicas;
    uint64_t seen;
    int line; /* of its first heading */

    /* What follows from those. */
    struct pattern *pattern;
    struct bag columns;
    struct sql_table table;
    struct buf definition;    /* terminated: all that proxies must agree on */
    char id[RULE_ID_LEN + 1]; /* a hash of that, so the rule's keys are known without the catalog */
};

struct persist_specs {
    struct persist_spec **items;
    size_t count, room;
};

extern const struct setting_table persist_settings;

/* The section `title`, which is added if this is its first heading. */
struct persist_spec *persist_specs_open(struct persist_specs *specs, struct slice title, int line,
                                        struct error *err);
/* After the last line. `db` is the one in Redis's URL. `line` is that of the section at fault. */
MUST_CHECK bool persist_specs_finish(struct persist_specs *specs, int db, int *line,
                                     struct error *err);
void persist_specs_deinit(struct persist_specs *specs);
bool persist_specs_differ(const struct persist_specs *a, const struct persist_specs *b);
/* In any letter case. NULL if there is none. */
struct persist_spec *persist_specs_find(const struct persist_specs *specs, struct slice name);

const char *spec_type_name(const struct persist_spec *spec);
/* The part of the key that is its row's id. */
struct slice spec_id_of(const struct persist_spec *spec, struct slice key);
/* Where `name` is among the columns, or -1. */
int spec_column(const struct persist_spec *spec, struct slice name);
/* Fails, and says how, if the catalog has the rule differently. */
MUST_CHECK bool spec_agrees(const struct persist_spec *spec, const struct rule *rule,
                            struct error *err);
