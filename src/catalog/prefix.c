#include "catalog/prefix.h"

#include "backend/keyscan.h"
#include "catalog/catalog.h"

enum { SCAN_COUNT = 2000 };

bool prefix_is_own(struct slice key)
{
    static const char *const kinds[] = {"catalog", "scripts", "b", "d"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct own_key stem = own_key(kinds[i], slot_of(key));
        if (slice_starts(key, OWN_KEY_SLICE(stem)))
            return true;
    }
    return false;
}

static void add_database(struct db_list *dbs, int64_t db)
{
    VEC_FOREACH (known, *dbs)
        if (*known == db)
            return;
    if (db >= 0 && db <= INT32_MAX)
        VEC_PUSH(*dbs, (int)db);
}

bool prefix_list_databases(struct backend *backend, struct db_list *dbs, struct error *err)
{
    struct batch batch;
    batch_init(&batch, backend, backend->control);
    batch_add_primaries(&batch, CALL_REPEATABLE, "INFO keyspace");
    bool sound = batch_run_checked(&batch, "read INFO", err);
    for (size_t i = 0; sound && i < batch.count; i++) {
        for (struct slice text = resp_peek(batch_reply(&batch, i)).text; text.len;) {
            struct slice line = slice_split(&text, '\n'), name = slice_split(&line, ':');
            if (slice_starts(name, SLICE("db")))
                add_database(dbs, slice_int_or(slice_from(name, 2), -1));
        }
    }
    batch_deinit(&batch);
    return sound;
}

static bool check_database(struct backend *backend, int db, int64_t most_keys, struct error *err)
{
    struct keyscan scan;
    bool sound = true;
    keyscan_init(&scan, backend, backend_own_lane(backend, db, false), SLICE(RESERVED_PREFIX "*"),
                 SCAN_COUNT);
    for (int64_t seen = 0; sound && seen < most_keys && !keyscan_finished(&scan);
         seen += SCAN_COUNT) {
        sound = keyscan_next(&scan, err);
        for (size_t i = 0; sound && i < scan.keys.count; i++)
            sound = prefix_is_own(scan.keys.items[i]) ||
                    FAIL(err,
                         "an application already uses the prefix " RESERVED_PREFIX
                         ", which keyfold needs for itself: "
                         "database %d has the key '%s'. Rename those keys first",
                         db, quote(scan.keys.items[i]).text);
    }
    keyscan_deinit(&scan);
    return sound;
}

bool prefix_check_unused(struct backend *backend, int64_t most_keys, struct error *err)
{
    struct db_list dbs = {0};
    bool sound = prefix_list_databases(backend, &dbs, err);
    for (size_t i = 0; sound && i < dbs.count; i++)
        sound = check_database(backend, dbs.items[i], most_keys, err);
    VEC_FREE(dbs);
    return sound;
}
