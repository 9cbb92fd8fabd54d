-- Goes in front of a client's script.
--
-- args: the script's own, and then the policy
--#include proxy/lua/include/guard.lua
local redis = kf_guard(redis, KEYS, table.remove(ARGV), '@user_script')
local server = redis
