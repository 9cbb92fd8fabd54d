#include "proxy/settings.h"

#include <ctype.h>

#include "backend/target.h"
#include "base/ini.h"
#include "base/units.h"

#define AT(member) offsetof(struct settings, member)
#define HOUR_MS INT64_C(3600000)

const struct setting settings_table[] = {
    {"redis", SETTING_URL, AT(redis), "redis://127.0.0.1:6379",
     "the Redis to use; default $KEYFOLD_REDIS", .needs_restart = true},
    {"timeout", SETTING_DURATION, AT(timeout_ms), "10s", "how long to wait for Redis", .least = 10,
     .most = HOUR_MS},
    {"redis_ca", SETTING_TEXT, AT(redis_ca),
     .meaning = "CA file for rediss://, in place of the system's"},
    {"redis_cert", SETTING_TEXT, AT(redis_cert), .meaning = "certificate to show to Redis"},
    {"redis_key", SETTING_TEXT, AT(redis_key), .meaning = "its private key"},
    {"sentinel_user", SETTING_TEXT, AT(sentinel_user), .meaning = "user for the Sentinels",
     .needs_restart = true},
    {"sentinel_password", SETTING_TEXT, AT(sentinel_password),
     .meaning = "password for the Sentinels", .needs_restart = true},
    {"listen", SETTING_ADDRESS, AT(listen), "127.0.0.1:6380", "where clients connect",
     .serve_only = true, .needs_restart = true},
    {"announce", SETTING_ADDRESS, AT(announce),
     .meaning = "this proxy's address for cluster-mode clients", .least = 1, .serve_only = true,
     .needs_restart = true},
    {"threads", SETTING_COUNT, AT(threads), "1", "threads that serve clients", 1, 256,
     .serve_only = true, .needs_restart = true},
    {"max_clients", SETTING_COUNT, AT(max_clients), "10000", "most clients at once", 1, INT32_MAX,
     .serve_only = true},
    {"max_bulk", SETTING_SIZE, AT(max_bulk), "512mb", "longest argument", 1, INT64_C(1) << 40,
     .serve_only = true},
    {"max_request", SETTING_SIZE, AT(max_request), "1gb", "most input of one client that may wait",
     1024, INT64_C(1) << 40, .serve_only = true},
    {"max_output", SETTING_SIZE, AT(max_output), "32mb", "most that a subscriber may fall behind",
     1024, INT64_C(1) << 40, .serve_only = true},
    {"repack_idle", SETTING_DURATION, AT(repack_idle_ms), "10s",
     "idle time before a native key is packed again", 0, 8760 * HOUR_MS, .serve_only = true},
    {"tls_cert", SETTING_TEXT, AT(tls_cert), .meaning = "certificate for clients; turns TLS on",
     .serve_only = true},
    {"tls_key", SETTING_TEXT, AT(tls_key), .meaning = "its private key", .serve_only = true},
    {"tls_client_ca", SETTING_TEXT, AT(tls_client_ca),
     .meaning = "CA file; clients must show a certificate from it", .serve_only = true},
    {"allow_unauthenticated", SETTING_SWITCH, AT(allow_unauthenticated),
     .meaning = "listen beyond loopback though Redis has no password", .serve_only = true},
};
const size_t settings_count = COUNT_OF(settings_table);

static bool holds_text(const struct setting *setting)
{
    return setting->type <= SETTING_ADDRESS;
}

const struct setting *settings_find(struct slice name)
{
    for (size_t i = 0; i < settings_count; i++) {
        const char *known = settings_table[i].name;
        size_t at = 0;
        while (at < name.len && known[at] &&
               known[at] == (name.ptr[at] == '-' ? '_' : tolower((unsigned char)name.ptr[at])))
            at++;
        if (at == name.len && !known[at])
            return &settings_table[i];
    }
    return NULL;
}

static bool check_text(const struct setting *setting, struct slice value, struct error *err)
{
    struct target target;
    struct address address;
    if (setting->type == SETTING_ADDRESS)
        return address_parse(value, -1, &address, err) &&
               (address.port >= setting->least || FAIL(err, "the port cannot be 0"));
    if (setting->type != SETTING_URL)
        return true;
    bool valid = target_parse(value, &target, err);
    target_deinit(&target);
    return valid;
}

static bool parse_number(const struct setting *setting, struct slice value, int64_t *number,
                         struct error *err)
{
    bool (*parse)(struct slice, int64_t *, struct error *) =
        setting->type == SETTING_SIZE       ? units_parse_size
        : setting->type == SETTING_DURATION ? units_parse_duration
                                            : units_parse_count;
    struct units_text (*show)(int64_t) = setting->type == SETTING_SIZE       ? units_size
                                         : setting->type == SETTING_DURATION ? units_duration
                                                                             : units_count;
    return parse(value, number, err) && ((*number >= setting->least && *number <= setting->most) ||
                                         FAIL(err, "it must be from %s to %s",
                                              show(setting->least).text, show(setting->most).text));
}

static bool parse_switch(struct slice value, bool *on, struct error *err)
{
    *on = slice_is(value, "yes") || slice_is(value, "true") || slice_is(value, "on") ||
          slice_is(value, "1");
    return *on || slice_is(value, "no") || slice_is(value, "false") || slice_is(value, "off") ||
           slice_is(value, "0") || FAIL(err, "'%s' is neither yes nor no", quote(value).text);
}

bool settings_set(struct settings *settings, const struct setting *setting, struct slice value,
                  struct error *err)
{
    void *field = (char *)settings + setting->offset;
    if (setting->type == SETTING_SWITCH)
        return parse_switch(value, field, err);
    if (!holds_text(setting))
        return parse_number(setting, value, field, err);
    if (!check_text(setting, value, err))
        return false;
    free(*(char **)field);
    *(char **)field = value.len ? slice_dup(value) : NULL;
    return true;
}

struct reading {
    struct settings *settings;
    bool seen[COUNT_OF(settings_table)];
};

static bool on_line(void *context, struct slice section, struct slice name, struct slice value,
                    struct error *err)
{
    struct reading *reading = context;
    const struct setting *setting = settings_find(name);
    if (!section.len)
        return FAIL(err, "settings must come after a [keyfold] line");
    if (!slice_is(section, "keyfold"))
        return FAIL(err, "unknown section [%s]", quote(section).text);
    if (!setting)
        return FAIL(err, "unknown setting '%s'", quote(name).text);
    if (reading->seen[setting - settings_table])
        return FAIL(err, "%s is set twice", setting->name);
    reading->seen[setting - settings_table] = true;
    return settings_set(reading->settings, setting, value, err) ||
           FAIL(err, "%s: %s", setting->name, err->text);
}

static bool is_overridden(const struct settings_source *source, const struct setting *setting)
{
    for (size_t i = 0; i < bag_count(&source->overrides); i += 2)
        if (settings_find(bag_at(&source->overrides, i)) == setting)
            return true;
    return false;
}

bool settings_load(struct settings *settings, const struct settings_source *source,
                   struct error *err)
{
    *settings = (struct settings){0};
    struct reading reading = {.settings = settings};
    for (size_t i = 0; i < settings_count; i++)
        if (settings_table[i].fallback &&
            !settings_set(settings, &settings_table[i], slice_of(settings_table[i].fallback), err))
            return false;
    if (source->file && !ini_read(source->file, on_line, &reading, err))
        return false;

    const struct setting *redis = settings_find(SLICE("redis"));
    const char *url = getenv("KEYFOLD_REDIS");
    if (url && *url && !reading.seen[redis - settings_table] && !is_overridden(source, redis) &&
        !settings_set(settings, redis, slice_of(url), err))
        return FAIL(err, "$KEYFOLD_REDIS: %s", err->text);
    for (size_t i = 0; i < bag_count(&source->overrides); i += 2)
        if (!settings_set(settings, settings_find(bag_at(&source->overrides, i)),
                          bag_at(&source->overrides, i + 1), err))
            return false;
    return true;
}

void settings_deinit(struct settings *settings)
{
    for (size_t i = 0; i < settings_count; i++)
        if (holds_text(&settings_table[i]))
            free(*(char **)((char *)settings + settings_table[i].offset));
    *settings = (struct settings){0};
}

bool settings_differ(const struct settings *a, const struct settings *b,
                     const struct setting *setting)
{
    const char *x = (const char *)a + setting->offset, *y = (const char *)b + setting->offset;
    if (!holds_text(setting))
        return memcmp(x, y, setting->type == SETTING_SWITCH ? sizeof(bool) : sizeof(int64_t)) != 0;
    x = *(char *const *)x;
    y = *(char *const *)y;
    return strcmp(x ? x : "", y ? y : "") != 0;
}
