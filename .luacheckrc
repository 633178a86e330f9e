-- The Lua of Redis's scripts. A file shares nothing with another but what it returns to `require`,
-- which scripts/embed-lua.js provides.
std = 'lua51'
read_globals = {
  'KEYS',
  'ARGV',
  redis = { fields = { 'call', 'pcall' } },
  struct = { fields = { 'pack', 'unpack' } },
  cjson = { fields = { 'decode', 'encode' } },
}
not_globals = { '_G', 'debug', 'dofile', 'io', 'loadfile', 'module', 'os', 'package', 'print' }
max_line_length = 120
