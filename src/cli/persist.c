/* `flush` and `unpersist`. */
#include <stdio.h>

#include "base/units.h"
#include "cli/cli.h"
#include "cli/progress.h"
#include "persist/operation.h"

static struct operation begin(struct tool *tool, const struct rule *rule)
{
    return (struct operation){&tool->station.watch, rule,
                              persist_specs_find(&tool->settings.persists, slice_of(rule->name)),
                              .progress = {"starting", .show = progress_show}};
}

static bool flush_rule(struct tool *tool, const struct rule *rule, bool all, json_t *reports,
                       struct error *err)
{
    struct operation operation = begin(tool, rule);
    bool done = operation_flush(&operation, all, err) ||
                FAIL(err, "[persist %s]: %s", quote(slice_of(rule->name)).text, err->text);
    json_t *report = json_pack("{so sI}", "name", report_text(slice_of(rule->name)), "saved",
                               (json_int_t)operation.saved);
    report_add_parked(report, &operation.left);
    json_array_append_new(reports, report);
    tool->unhealthy |= operation.left.parked > 0;
    progress_clear();
    if (done && !tool->json) {
        printf("%s: saved %s keys.\n", TEXT(report, "name"), units_count(operation.saved).text);
        report_print_parked(report);
    }
    backlog_deinit(&operation.left);
    return done;
}

/* One rule's trouble does not keep the others from being saved. */
static bool flush(struct tool *tool, const struct arguments *arguments, struct error *err)
{
    struct catalog *catalog = catalog_clone(tool->station.watch.current);
    json_t *reports = json_array();
    struct error later;
    bool done = true;
    VEC_FOREACH (rule, catalog->rules)
        if (rule->kind == RULE_PERSIST)
            done &=
                flush_rule(tool, rule, arguments->given & FLAG_ALL, reports, done ? err : &later);
    if (!json_array_size(reports) && tool->settings.persists.count)
        done = FAIL(err, "no persist rule is in force; `keyfold serve` with this file starts them");
    if (done && tool->json)
        report_json(json_pack("{sb sO}", "ok", !tool->unhealthy, "rules", reports));
    else if (done && !json_array_size(reports))
        puts("There is no persist rule, and so nothing to save.");
    json_decref(reports);
    catalog_free(catalog);
    return done;
}

static bool unpersist(struct tool *tool, const struct arguments *arguments, struct error *err)
{
    struct catalog *catalog = catalog_clone(tool->station.watch.current);
    struct slice name = slice_of(arguments->operand);
    struct operation operation = {0};
    VEC_FOREACH (rule, catalog->rules)
        if (rule->kind == RULE_PERSIST && slice_is(name, rule->name))
            operation = begin(tool, rule);
    bool done = operation.rule
                    ? operation_retire(&operation, err) && tool_tidy_up(tool, err)
                    : FAIL(err, "there is no persist rule '%s'; `keyfold status` lists the rules",
                           quote(name).text);
    progress_clear();
    if (done && tool->json)
        report_json(
            json_pack("{so sI}", "name", report_text(name), "saved", (json_int_t)operation.saved));
    else if (done)
        printf(
            "Saved %s keys, and removed the rule. Take [persist %s] out of the configuration, or "
            "the next proxy to start brings it back.\n",
            units_count(operation.saved).text, quote(name).text);
    backlog_deinit(&operation.left);
    catalog_free(catalog);
    return done;
}

const struct subcommand flush_subcommand = {
    "flush",
    NULL,
    "Write unsaved keys to SQL now, and wait",
    "keyfold flush --config keyfold.ini --timeout 1m",
    FLAG_JSON | FLAG_ALL,
    .work = flush,
};

const struct subcommand unpersist_subcommand = {
    "unpersist",
    "NAME",
    "Save a persist rule's keys, give them their TTLs back, and remove the rule",
    "keyfold unpersist events --config keyfold.ini",
    FLAG_JSON,
    .work = unpersist,
};
