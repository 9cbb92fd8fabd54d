/* What a process knows of one persist rule's backlog. All of it is a hint: it says where to look,
 * and the patrol finds what it lacks. Any thread. */
#pragma once

#include <stdatomic.h>

#include "persist/spec.h"

struct ledger {
    const struct persist_spec *spec;
    _Atomic int state; /* of the rule in the catalog, or RULE_STATES if it is not there */

    _Atomic int64_t alarms[SLOT_COUNT];  /* when to look at each slot, by clock_ms() */
    _Atomic int64_t unsaved[SLOT_COUNT]; /* as last seen */
    _Atomic int64_t total;               /* of those */
    _Atomic int64_t writing;             /* keys of writes in flight, which may add to it */
    _Atomic int64_t matched, saved;      /* since they were last published */
};

struct ledger *ledger_new(const struct persist_spec *spec); /* free() it */

/* Has the slot looked at by then, at the latest. */
void ledger_set_alarm(struct ledger *ledger, int slot, int64_t at_ms);
/* The same for a key that is due in `wait_ms`, early enough for it to be in SQL by then. */
void ledger_expect(struct ledger *ledger, int slot, int64_t now_ms, int64_t wait_ms);
void ledger_count(struct ledger *ledger, int slot, int64_t unsaved);
int64_t ledger_lead_ms(const struct ledger *ledger);

static inline bool ledger_is_retiring(const struct ledger *ledger)
{
    return ledger->state == RULE_DRAINING || ledger->state == RULE_RETIRED;
}
