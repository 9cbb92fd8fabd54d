-- DEL during a move: first on each hash that fields are leaving, and then on each that they are
-- moving to, which is told of the frozen partitions so that nothing read there can still arrive.
--
-- keys: the hash, its marks, a key that never exists
-- args: none for the first; for the second, '' and then those partitions
-- result: {its fields, less those that the other had too; 1 if it is frozen}
--#include backend/lua/include/keys.lua
local hash, marks = keys[1], keys[2]
local result = {call('HLEN', hash) - (call('HGET', marks, 'arrived') or 0),
                call('HEXISTS', marks, 'frozen')}
call('UNLINK', hash)
call('HDEL', marks, 'arrived')
for i = 2, #args do
    call('HSET', marks, 'complete:' .. args[i], '')
end
return result
