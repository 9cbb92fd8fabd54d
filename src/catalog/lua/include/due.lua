-- A due index is a sorted set of the things in one slot that need attention, scored by when.
--#include backend/lua/include/clock.lua

-- Makes `member` due no later than `deadline`.
local function schedule(due, member, deadline)
    call('ZADD', due, 'LT', decimal(deadline), member)
end

-- Records that `member` has been seen to, and when it is next due, if ever.
local function reschedule(due, member, deadline)
    if deadline then
        call('ZADD', due, decimal(deadline), member)
    else
        call('ZREM', due, member)
    end
end
