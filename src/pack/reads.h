/* GET, MGET, EXISTS and TOUCH. One key is one HMGET, unless its bucket cannot settle the matter;
 * then, and for several keys, lua/read.lua reads them at one moment. */
#pragma once

#include "pack/state.h"

void reads_run(struct pack_local *local, struct job *job);
bool reads_can_follow(struct pack_local *local, const struct job *leader, const struct job *job);

/* Appends the value of a body as a bulk string, or an error if it is damaged. */
void reads_add_value(struct pack_local *local, struct buf *out, struct slice body);
