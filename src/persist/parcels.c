#include "persist/parcels.h"

#include "persist/row.h"

enum { LONGEST_REASON = 300 };

void parcels_init(struct parcels *parcels, const struct persist_spec *spec)
{
    *parcels = (struct parcels){spec, .upserts.rows.width = 1 + bag_count(&spec->columns),
                                .deletions.rows.width = 1};
}

void parcels_deinit(struct parcels *parcels)
{
    sql_rows_deinit(&parcels->upserts.rows);
    sql_rows_deinit(&parcels->deletions.rows);
    VEC_FREE(parcels->upserts.items);
    VEC_FREE(parcels->deletions.items);
}

static void reject(struct item *item, const char *reason)
{
    item->reason = slice_dup(slice_head(slice_of(*reason ? reason : "rejected"), LONGEST_REASON));
}

/* `state` is as lua/include/state.lua has it: the kind, the token, and more. */
void parcels_add(struct parcels *parcels, struct item *item, struct slice state, struct slice value)
{
    struct slice id = spec_id_of(parcels->spec, item->key);
    bool gone = resp_peek(value).type == RESP_NULL;
    struct error err;
    item->read = state.len > TOKEN_LEN && (state.ptr[0] == 'D' || state.ptr[0] == 'X');
    if (!item->read)
        return;
    memcpy(item->token, state.ptr + 1, TOKEN_LEN);
    /* Only a client that bypassed the proxy can have deleted it, and that deletes no row. */
    if (gone && state.ptr[0] == 'D')
        return;
    if (gone && parcels->spec->on_delete == ON_DELETE_DELETE) {
        sql_rows_add(&parcels->deletions.rows, id);
        VEC_PUSH(parcels->deletions.items, item);
    } else if (row_from_value(parcels->spec, parcels->sql, id, value, &parcels->upserts.rows,
                              &err)) {
        VEC_PUSH(parcels->upserts.items, item);
    } else {
        reject(item, err.text);
    }
}

bool parcels_are_full(const struct parcels *parcels)
{
    return parcels->upserts.rows.cells.bytes.len > ROUND_BYTES;
}

static void on_rejection(void *parcel, size_t row, const char *reason)
{
    reject(((struct parcel *)parcel)->items.items[row], reason);
}

bool parcels_commit(struct parcels *parcels, struct error *err)
{
    struct sql *sql = parcels->sql;
    struct parcel *upserts = &parcels->upserts, *deletions = &parcels->deletions;
    if (deletions->items.count && !sql_delete(sql, &deletions->rows, on_rejection, deletions, err))
        return false;
    if (upserts->items.count && !sql_upsert(sql, &upserts->rows, on_rejection, upserts, err))
        return false;
    return sql_commit(sql, err);
}

static size_t empty_parcel(struct parcel *parcel)
{
    size_t rows = parcel->items.count;
    parcel->items.count = 0;
    sql_rows_truncate(&parcel->rows, 0);
    buf_reset(&parcel->rows.cells.bytes, 2 * (size_t)ROUND_BYTES);
    return rows;
}

size_t parcels_clear(struct parcels *parcels)
{
    return empty_parcel(&parcels->upserts) + empty_parcel(&parcels->deletions);
}
