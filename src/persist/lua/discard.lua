-- Deletes what a retired rule has left in a slot, unless some of it is unsaved.
--
-- keys: the slot's three, the absent one
-- result: how many keys are unsaved
--#include persist/lua/include/state.lua
local place = place_at(1)
local unsaved = call('ZCARD', place.unsaved)
if unsaved == 0 then
    call('UNLINK', place.states)
    call('UNLINK', place.chores)
end
return unsaved
