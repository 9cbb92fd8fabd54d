/* A round's rows on their way to SQL. One thread at a time. */
#pragma once

#include "persist/round.h"
#include "persist/spec.h"

/* Rows, and the item that each is for. */
struct parcel {
    struct sql_rows rows;
    VEC(struct item *) items;
};

struct parcels {
    const struct persist_spec *spec;
    struct sql *sql; /* its owner's, who sets it before each round */
    struct parcel upserts, deletions;
};

void parcels_init(struct parcels *parcels, const struct persist_spec *spec);
void parcels_deinit(struct parcels *parcels);

/* Takes what lua/read.lua gave for an item, which must last until parcels_clear(). */
void parcels_add(struct parcels *parcels, struct item *item, struct slice state,
                 struct slice value);
bool parcels_are_full(const struct parcels *parcels);
/* Writes them in the open transaction, and commits. It blocks, and touches only the session, the
 * parcels and their items, so another thread may do it. */
MUST_CHECK bool parcels_commit(struct parcels *parcels, struct error *err);
/* Returns how many rows there were. */
size_t parcels_clear(struct parcels *parcels);
