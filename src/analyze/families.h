/* Which families there are, and which one a key is in. In order: keyfold's own keys, the rules in
 * force, what those exclude, the patterns discovered or asked about, and `*` for the rest. */
#pragma once

#include "analyze/analysis.h"

/* `draws` are finished, one for each server, and each name stands for about `scale` keys. */
void families_found(struct analysis *analysis, const struct draw *draws, double scale);
size_t families_find(const struct analysis *analysis, struct slice name);
/* The same for a name that was not drawn. Rather than join the rest, it founds a family. */
size_t families_admit(struct analysis *analysis, struct slice name);

static inline bool family_is_one_key(const struct family *family)
{
    return !family->rule && !pattern_capture_count(family->pattern);
}

/* Once it is known which families have keys. */
void families_keep_apart(struct analysis *analysis);
void families_free(struct analysis *analysis);
