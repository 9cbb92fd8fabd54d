-- Reads keys of a slot, with their states.
--
-- keys: the slot's three, the absent one, the keys
-- args: GET or HGETALL, and the bytes after which to stop
-- result: {the time, the states, the values until it stopped}. A value of another type is an error.
--#include backend/lua/include/keys.lua
--#include backend/lua/include/clock.lua
local FIRST_KEY, STRINGS_AT_ONCE = 5, 16
local values, count, room = {}, 0, tonumber(args[2])

local function read_strings(first)
    local last = math.min(first + STRINGS_AT_ONCE - 1, #keys)
    for i, value in ipairs(call('MGET', unpack(keys, first, last))) do
        count, room = count + 1, room - (value and #value or 0)
        values[count] = value or redis.pcall('GET', keys[first + i - 1])
    end
end

local function read_hash(at)
    local fields = redis.pcall('HGETALL', keys[at])
    count, room = count + 1, room - #table.concat(fields)
    values[count] = (#fields > 0 or fields.err) and fields or false
end

local read = args[1] == 'GET' and read_strings or read_hash
while FIRST_KEY + count <= #keys and room >= 0 do
    read(FIRST_KEY + count)
end
return {now(), call('HMGET', keys[1], unpack(keys, FIRST_KEY)), values}
