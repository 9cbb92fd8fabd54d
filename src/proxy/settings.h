/* The settings of the [keyfold] section. Each is also a flag, which overrides the file. */
#pragma once

#include "base/bag.h"
#include "base/error.h"

/* It owns its texts, which are NULL when not set. */
struct settings {
    char *redis, *listen, *announce;
    char *tls_cert, *tls_key, *tls_client_ca;
    char *redis_ca, *redis_cert, *redis_key;
    char *sentinel_user, *sentinel_password;
    int64_t threads, timeout_ms, repack_idle_ms;
    int64_t max_clients, max_bulk, max_request, max_output;
    bool allow_unauthenticated;
};

enum setting_type {
    SETTING_TEXT,
    SETTING_URL,
    SETTING_ADDRESS,
    SETTING_COUNT,
    SETTING_SIZE,
    SETTING_DURATION,
    SETTING_SWITCH
};

struct setting {
    const char *name;
    enum setting_type type;
    size_t offset;
    const char *fallback; /* may be NULL */
    const char *meaning;
    int64_t least, most;
    bool serve_only;
    bool needs_restart;
};

extern const struct setting settings_table[];
extern const size_t settings_count;

/* Where the settings come from, kept so that they can be read again. */
struct settings_source {
    const char *file;     /* may be NULL */
    struct bag overrides; /* names and values in turn */
};

/* By name, in any case, with dashes or underscores. NULL if there is none. */
const struct setting *settings_find(struct slice name);
/* No error repeats a text's value, which may be a password. */
MUST_CHECK bool settings_set(struct settings *settings, const struct setting *setting,
                             struct slice value, struct error *err);
/* `settings` needs settings_deinit() either way. */
MUST_CHECK bool settings_load(struct settings *settings, const struct settings_source *source,
                              struct error *err);
void settings_deinit(struct settings *settings);
bool settings_differ(const struct settings *a, const struct settings *b,
                     const struct setting *setting);
