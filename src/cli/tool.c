#include <stdio.h>

#include "catalog/census.h"
#include "cli/cli.h"

void report_json(json_t *document)
{
    json_dumpf(document, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(document);
}

json_t *report_text(struct slice bytes)
{
    json_t *text = json_stringn(bytes.len ? bytes.ptr : "", bytes.len);
    return text ? text : json_string(quote(bytes).text);
}

void report_failure(const struct error *err, bool json)
{
    fprintf(stderr, "keyfold: %s\n", err->text);
    if (json)
        report_json(json_pack("{so}", "error", report_text(slice_of(err->text))));
}

int tool_run(const struct subcommand *subcommand, const struct arguments *arguments)
{
    struct tool tool = {.json = arguments->given & FLAG_JSON};
    struct error err;
    bool done = settings_load(&tool.settings, &arguments->source, &err) &&
                uplink_init(&tool.uplink, &tool.settings, &err) &&
                station_open(&tool.station, &tool.uplink, ROLE_TOOL, NULL, &err) &&
                subcommand->work(&tool, arguments, &err);
    if (!done)
        report_failure(&err, tool.json);
    station_close(&tool.station);
    uplink_deinit(&tool.uplink);
    settings_deinit(&tool.settings);
    return done && !tool.unhealthy ? EXIT_SUCCESS : EXIT_FAILURE;
}
