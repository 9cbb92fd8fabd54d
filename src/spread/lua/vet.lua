-- Freezes a hash that fields are to leave, or else abandons the move. Whichever is first stands,
-- however many tools are at work.
--
-- keys: the hash, its marks, a key that never exists
-- args: none for a partition, which is always frozen; otherwise a reason to abandon it, or ''
-- result: 1 if it is frozen, or else why it has been abandoned
--#include backend/lua/include/keys.lua
local hash, marks = keys[1], keys[2]
if call('HEXISTS', marks, 'frozen') == 1 then
    return 1
end
local kind = call('TYPE', hash).ok
local obstacle = #args == 0 and '' or call('HGET', marks, 'abandoned') or
                 kind ~= 'hash' and kind ~= 'none' and 'is a ' .. kind or
                 call('PTTL', hash) >= 0 and 'has a TTL' or args[1]
if obstacle == '' then
    return call('HSET', marks, 'frozen', '')
end
call('HSET', marks, 'abandoned', obstacle)
return obstacle
