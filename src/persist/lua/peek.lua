-- Lists what is due in a slot.
--
-- keys: the slot's three, the absent one
-- args: how many milliseconds early a key may be saved, the most keys to list, and the most chores
-- result: {the outlook, unsaved keys, keys with chores}
--#include persist/lua/include/state.lua
--#include persist/lua/include/outlook.lua
local place = place_at(1)
local function due(index, time, most)
    return call('ZRANGE', index, '-inf', decimal(time), 'BYSCORE', 'LIMIT', 0, most)
end

local unsaved = args[2] == '0' and {} or due(place.unsaved, now() + args[1], args[2])
local chores = due(place.chores, now(), args[3])
return {#unsaved + #chores == 0 and outlook(place) or {call('ZCARD', place.unsaved)}, unsaved,
        chores}
