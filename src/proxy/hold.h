/* Keys that must stay native while Redis runs something on them: a command off the fast path, a
 * transaction, a script, a WATCH, a blocking command. A hold pins those that are under a rule,
 * renews the pins for as long as it lasts, and pins anew when the rules change. */
#pragma once

#include "proxy/worker.h"

struct hold *hold_new(struct worker *worker);
/* Before hold_acquire(). The name is copied. `grows`: Redis would refuse the command at maxmemory.
 */
void hold_add(struct hold *hold, int db, struct slice key, bool grows);
void hold_add_all(struct hold *hold, const struct hold *from);
/* `done` runs once, perhaps before this returns; `error` is empty if the keys are pinned. The pins
 * go in the protocol of the client, and so on the connection that carries its writes. */
void hold_acquire(struct hold *hold, bool resp3, void (*done)(void *owner, struct slice error),
                  void *owner);
/* Whether a pin has ever failed to be renewed. */
bool hold_has_lapsed(const struct hold *hold);
/* Leaves the pins to run out, rather than removing them on release. */
void hold_forfeit(struct hold *hold);
/* Not while `done` is still due. The hold frees itself. */
void hold_release(struct hold *hold);

/* Renews all, or those that are old or were made under other rules. */
void holds_renew(struct worker *worker, bool all);
