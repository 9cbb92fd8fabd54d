-- Counts the keys packed in a bucket.
--
-- keys: the bucket
-- args: none
-- result: {header, count}, or nil if there is no such bucket
--#include pack/lua/include/bucket.lua
local header = call('HGET', keys[1], HEADER)
if not header then
    return nil
end
local count = call('HLEN', keys[1]) - 1
if sub(header, 3) == PINNED then
    for _, entry in ipairs(call('HVALS', keys[1])) do
        count = count - (byte(entry) == NOTE and 1 or 0)
    end
end
return {header, count}
