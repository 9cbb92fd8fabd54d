-- Fetches the native keys that might be packed, without copying or touching the others.
--
-- keys: native keys
-- args: the longest value wanted, the seconds that a key must have been idle, and '1' to pass over
--       keys with a TTL
-- result: each key's value, or nil
--#include backend/lua/include/keys.lua
local longest, idle, skip_timed = tonumber(args[1]), tonumber(args[2]), args[3] == '1'

local function is_idle(key)
    -- Under an LFU policy Redis keeps no idle times.
    local seconds = idle > 0 and redis.pcall('OBJECT', 'IDLETIME', key)
    return type(seconds) ~= 'number' or seconds >= idle
end

local values = {}
for i, key in ipairs(keys) do
    values[i] = call('TYPE', key).ok == 'string' and is_idle(key) and
                not (skip_timed and call('PTTL', key) >= 0) and
                call('STRLEN', key) <= longest and call('GET', key)
end
return values
