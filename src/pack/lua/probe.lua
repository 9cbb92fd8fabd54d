-- Finds the server's listpack limits where CONFIG is forbidden, by growing a hash until it turns
-- into a table.
--
-- keys: a scratch key
-- args: the most entries and the longest value worth knowing about
-- result: {entries, value length}, each at most what was asked
--#include backend/lua/include/keys.lua
local key = keys[1]

local function is_small()
    return call('OBJECT', 'ENCODING', key) ~= 'hashtable'
end

local entries, length = 0, 0
while entries < tonumber(args[1]) and call('HSET', key, entries, '') and is_small() do
    entries = entries + 1
end
call('DEL', key)
while length < tonumber(args[2]) and
    call('HSET', key, '', string.rep('x', length + 1)) and is_small() do
    length = length + 1
end
call('DEL', key)
return {entries, length}
