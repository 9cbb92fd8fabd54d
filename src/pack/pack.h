/* Packing, as the proxy sees it. */
#pragma once

#include "catalog/feature.h"

extern const struct feature pack_feature;
