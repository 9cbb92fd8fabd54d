-- Counts what hasten.lua has marked in a slot and nobody has seen to yet.
--
-- keys: the slot's three, the absent one
-- result: {keys, chores}
--#include persist/lua/include/state.lua
local place = place_at(1)
return {call('ZCOUNT', place.unsaved, '-inf', '(0'), call('ZCOUNT', place.chores, '-inf', '(0')}
