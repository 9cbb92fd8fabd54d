-- Reads unsaved keys of a slot, each with the token of its last write.
--
-- keys: the slot's three, the absent one, the keys
-- args: GET or HGETALL, and the bytes after which to stop
-- result: {the time, then for each key until it stopped: its token, and its value}. The value is 1
--         for a deleted key, 0 if there is nothing to save, and an error for another type.
--#include persist/lua/include/state.lua
local states = call('HMGET', keys[1], unpack(keys, 5))
local result, room = {now()}, tonumber(args[2])
for i = 1, #states do
    local kind = states[i] and string.sub(states[i], 1, 1)
    local value = UNSAVED[kind] and redis.pcall(args[1], keys[4 + i])
    if type(value) == 'string' then
        room = room - #value
    elseif value and #value > 0 then
        room = room - #table.concat(value)
    elseif not value or not value.err then
        value = kind == 'X' and 1 or 0
    end
    result[2 * i], result[2 * i + 1] = UNSAVED[kind] and string.sub(states[i], 2, 9) or '', value
    if room < 0 then
        break
    end
end
return result
