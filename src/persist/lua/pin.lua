-- Keeps a key in Redis, or keeps the knowledge that it has no row, so that a transaction will find
-- no need to load it.
--
-- keys: the key, the slot's three, the absent one
-- args: the holder; the lease, or 0 to give the hold up; 1 if the rule is retiring
-- result: 1, or 0 if the key has to be loaded first
--#include persist/lua/include/state.lua
local key, place, holder, lease = keys[1], place_at(2), args[1], tonumber(args[2])
local state = state_of(place, key)
if lease > 0 and call('EXISTS', key) == 0 and not is_absent(state) then
    return 0
end
local at = 0
repeat
    at = string.find(state.holds, holder, at + 1, true)
until not at or at % HOLD == 1
if at then
    state.holds = string.sub(state.holds, 1, at - 1) .. string.sub(state.holds, at + HOLD)
end
if lease > 0 then
    local lapse = math.max(held_until(state), now() + lease)
    state.holds = state.holds .. struct.pack('>c4I6', holder, lapse)
end
if args[3] == '1' then
    give_ttl_early(key, state)
elseif lease > 0 then
    take_ttl(key, state)
end
store(place, key, state)
return 1
