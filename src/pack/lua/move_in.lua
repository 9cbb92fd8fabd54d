-- Moves native keys into their bucket, and marks the bucket if any stays native.
--
-- keys: the candidates; the other native keys seen; the bucket; the due index
-- args: the bucket's depth, its room, the longest entry, '1' if keys with a TTL stay native, the
--       database and the number of candidates; every key's field; each candidate's value as it was
--       read; each candidate's body
-- result: {0, keys moved, keys left, keys found in both places, 1 if the due index changed},
--         or {STALE | FULL, header}
--#include pack/lua/include/bucket.lua
--#include catalog/lua/include/due.lua
local FIXED = 6
local depth, room, limit = tonumber(args[1]), tonumber(args[2]), tonumber(args[3])
local count, candidates = #keys - 2, tonumber(args[6])
local bucket, due = keys[count + 1], keys[count + 2]
local header = call('HGET', bucket, HEADER)
if not has_depth(header, depth) then
    return {STALE, header}
end

local size = header and call('HLEN', bucket) or 1
local entries = size > 1 and call('HMGET', bucket, unpack(args, FIXED + 1, FIXED + count)) or {}
for i = 1, candidates do
    size = size + (entries[i] and 0 or 1)
end
if size > room and candidates > 0 then
    if depth < MAX_DEPTH then
        return {FULL, header}
    end
    limit = -1
end

-- Asking each key for its deadline is a quarter of the work, and often no key has one.
local any_timed = true
if candidates > 8 then
    local info = redis.pcall('INFO', 'keyspace')
    any_timed = type(info) ~= 'string' or not string.find(info, '\ndb' .. args[5] .. ':keys=%d+,expires=0,')
end

local values = candidates > 0 and call('MGET', unpack(keys, 1, candidates)) or {}
local stored, moving, moved, left, conflicts, earliest = {}, {}, 0, 0, 0, nil
for i = 1, count do
    local value, entry, body, deadline = values[i], entries[i], nil, nil
    local is_note = entry and byte(entry) == NOTE
    if value and value == args[FIXED + count + i] then
        body = args[FIXED + count + candidates + i]
    elseif value and string.find(value, '^%-?%d+$') then
        body = value -- a counter that has moved on since it was read is its own body
    end
    if body and any_timed then
        deadline = call('PEXPIRETIME', keys[i])
        deadline = deadline >= 0 and deadline or nil
    end
    if body and (#body + (deadline and TIMED_BYTES or 0) > limit or
        (deadline and (args[4] == '1' or deadline >= 2 ^ 47)) or
        (is_note and select(3, struct.unpack(NOTE_FORMAT, entry)) > 0)) then
        body = nil
    end

    local native = value or call('EXISTS', keys[i]) == 1
    if native and entry and not is_note then
        conflicts = conflicts + 1
        call('HDEL', bucket, args[FIXED + i])
    end
    if body then
        moved = moved + 1
        moving[moved] = keys[i]
        stored[2 * moved - 1] = args[FIXED + i]
        stored[2 * moved] = deadline and make_entry(body, deadline) or body
        -- With a note gone, the sweeper may be able to lift the bucket's mark.
        deadline = is_note and now() or deadline
        earliest = deadline and math.min(earliest or deadline, deadline) or earliest
    elseif native then
        left = left + 1
    end
end

if (left > 0 or (moved > 0 and not header)) and with_natives(header) ~= header then
    call('HSET', bucket, HEADER, with_natives(header))
end
if moved > 0 then
    call('HSET', bucket, unpack(stored))
    if earliest then
        schedule(due, index_of(bucket), earliest)
    end
    call('DEL', unpack(moving))
end
return {0, moved, left, conflicts, earliest and 1 or 0}
