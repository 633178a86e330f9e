-- A key that holds a JSON object of strings. A value that is not one counts as empty.
local function read(key)
  local isJson, found = pcall(cjson.decode, redis.call('MGET', key)[1])
  local texts = {}
  for name, text in pairs(isJson and type(found) == 'table' and found or {}) do
    if type(name) == 'string' and type(text) == 'string' then texts[name] = text end
  end
  return texts
end

-- The rest of the arguments are options of SET.
local function write(key, texts, ...)
  if next(texts) then redis.call('SET', key, cjson.encode(texts), ...) else redis.call('DEL', key) end
end

local function set(key, name, text)
  local texts = read(key)
  texts[name] = text
  write(key, texts)
end

return { read = read, write = write, set = set }
