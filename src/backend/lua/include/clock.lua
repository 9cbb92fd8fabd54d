-- Redis's clock in Unix milliseconds, read at most once a run.
local clock
local function now()
    if not clock then
        local time = call('TIME')
        clock = time[1] * 1000 + math.floor(time[2] / 1000)
    end
    return clock
end

-- Lua would write a large whole number with an exponent.
local function decimal(number)
    return string.format('%d', number)
end
