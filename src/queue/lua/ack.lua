-- args: for each receipt, the id and the token
-- result: for each, 1, or 0 if it is stale
--#include queue/lua/include/partition.lua
local FORGOTTEN_AT_ONCE = 512
local ids, results, done, seen = {}, {}, {}, {}
for i = FIRST_ARG, #args, 2 do
    ids[#ids + 1] = args[i]
end
for i, raw in ipairs(call('HMGET', tries, unpack(ids))) do
    local id = ids[i]
    results[i] = 0
    if not seen[id] and is_held_by(decode(raw), args[FIRST_ARG + 2 * i - 1]) then
        seen[id], results[i], done[#done + 1] = true, 1, id
    end
end
if #done == 0 then
    return results
end

leases_changed, shrunk = true, true
call('HDEL', payloads, unpack(done))
call('HDEL', tries, unpack(done))
call('ZREM', leases, unpack(done))
if remember > 0 then
    local scored, forgotten = {}, decimal(now() + remember)
    for i, id in ipairs(done) do
        scored[2 * i - 1], scored[2 * i] = forgotten, id
    end
    call('ZADD', delivered, unpack(scored))
    call('PEXPIREAT', delivered, forgotten)
    local old = call('ZCOUNT', delivered, '-inf', decimal(now()))
    if old > 0 then
        call('ZREMRANGEBYRANK', delivered, 0, math.min(old, FORGOTTEN_AT_ONCE) - 1)
    end
end
return finish(results)
