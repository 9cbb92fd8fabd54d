/* The checks that `verify` makes of single keys, a batch at a time. It waits. */
#pragma once

#include "pack/conditions.h"
#include "pack/verify.h"
#include "pack/walk.h"

enum subject_kind { SUBJECT_BUCKET, SUBJECT_DUE_INDEX, SUBJECT_NATIVE_KEY };

struct inspection {
    struct verification *verification;
    struct catalog *catalog; /* its own clone */
    struct conditions conditions;

    VEC(struct subject {
        enum subject_kind kind;
        const struct rule *rule;
        struct slice name;
        struct bucket bucket;
        size_t step; /* its first */
    })
    subjects;
    VEC(struct gap {
        const struct rule *rule;
        struct bucket bucket; /* with the least depth that one relative shows */
    })
    gaps;
    struct layout **layouts; /* by rule */
    struct batch looks, second_look;
    struct buf key, field, value;
};

void inspection_init(struct inspection *inspection, struct verification *verification);
void inspection_deinit(struct inspection *inspection);
/* Turns to another database. */
void inspection_begin(struct inspection *inspection, struct lane *lane);
/* `name` must last until inspection_run() has returned. */
void inspection_add(struct inspection *inspection, enum subject_kind kind, const struct rule *rule,
                    struct slice name);
MUST_CHECK bool inspection_run(struct inspection *inspection, struct error *err);
/* Reports and repairs lost buckets and headers. Call it once all of a database's buckets have been
 * run, and before its native keys, which are looked up through the headers. */
void inspection_close_gaps(struct inspection *inspection);
