-- Keeps a key in Redis, or keeps the knowledge that it has no row, so that a transaction will find
-- no need to load it.
--
-- keys: the key, the slot's three, the absent one
-- args: 1 to take a hold, 0 to renew one or -1 to give one up; the lease; 1 if the rule is retiring
-- result: 1, or 0 if the key has to be loaded first
--#include persist/lua/include/state.lua
local key, place, change = keys[1], place_at(2), tonumber(args[1])
local state = state_of(place, key)
if change < 0 then
    state.holds = math.max(state.holds - 1, 0)
elseif call('EXISTS', key) == 1 or is_absent(state) then
    state.holds = math.min(math.max(state.holds + change, 1), 65535)
    state.held = math.max(state.held, now() + args[2])
    if args[3] ~= '1' then
        take_ttl(key, state)
    end
else
    return 0
end
store(place, key, state)
return 1
