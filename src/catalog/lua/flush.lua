-- FLUSHALL, or FLUSHDB of database 0, that keeps this node's copy of the catalog and the bodies of
-- loaded scripts, as Redis keeps its script cache.
--
-- keys: the copy, and the scripts
-- args: the command and its arguments
-- result: the command's
--#include backend/lua/include/keys.lua
redis.pcall('SELECT', 0)
local kept = {}
for i, key in ipairs(keys) do
    kept[i] = redis.pcall('DUMP', key)
end
local result = redis.pcall(unpack(args))
for i, key in ipairs(keys) do
    if not result.err and type(kept[i]) == 'string' then
        redis.pcall('RESTORE', key, 0, kept[i])
    end
end
return result
