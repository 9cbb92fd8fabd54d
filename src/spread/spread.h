/* One logical hash, stored evenly over all primaries. layout.h says how. */
#pragma once

#include "catalog/feature.h"

extern const struct feature spread_feature;

/* Appends the upper-case name of each command that takes a hash or any key, and is refused on one
 * that is spread. */
void spread_list_refused(const struct commands *commands, struct bag *names);
