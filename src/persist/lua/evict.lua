-- Forgets a key that SQL has too, or that it has no row.
--
-- keys: the key, the slot's three, the absent one
-- args: the seconds for which the key must have been idle, or 0
-- result: 1; 0 if there was no such key; -1 if it is unsaved, held, or not idle
--#include persist/lua/include/state.lua
local key, place, idle = keys[1], place_at(2), tonumber(args[1])
local state = state_of(place, key)
if UNSAVED[state.kind] or state.holds ~= '' or
    (idle > 0 and (call('OBJECT', 'IDLETIME', key) or 0) < idle) then
    return -1
end
state.kind, state.deadline = 'C', 0
store(place, key, state)
return call('UNLINK', key)
