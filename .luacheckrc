std = "lua51"
read_globals = {"redis", "struct", "cjson", "bit", "KEYS", "ARGV"}
max_line_length = 100
-- A script need not use all that an include defines.
ignore = {"211", "311"}
