-- Says whether a key can still be spread, and if it cannot, abandons the move. That stands, however
-- many tools are at work, unless the key has been frozen before.
--
-- keys: the hash, its marks, a key that never exists
-- args: a reason to abandon it, or ''
-- result: 1 if it can, or else why it has been abandoned
--#include backend/lua/include/keys.lua
local hash, marks = keys[1], keys[2]
if call('HEXISTS', marks, 'frozen') == 1 then
    return 1
end
local kind = call('TYPE', hash).ok
local obstacle = call('HGET', marks, 'abandoned') or
                 kind ~= 'hash' and kind ~= 'none' and 'is a ' .. kind or
                 call('PTTL', hash) >= 0 and 'has a TTL' or args[1]
if obstacle == '' then
    return 1
end
call('HSET', marks, 'abandoned', obstacle)
return obstacle
