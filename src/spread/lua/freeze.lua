-- keys: a hash that fields are to leave, its marks, a key that never exists
-- result: 1, or else what stands in the way
--#include backend/lua/include/keys.lua
local kind = call('TYPE', keys[1]).ok
if call('HEXISTS', keys[2], 'frozen') == 1 then
    return 1
elseif kind ~= 'hash' and kind ~= 'none' then
    return 'is a ' .. kind
elseif call('PTTL', keys[1]) >= 0 then
    return 'has a TTL'
end
return call('HSET', keys[2], 'frozen', '')
