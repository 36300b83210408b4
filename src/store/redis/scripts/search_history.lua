-- Returns the entries that hold every argument after the fourth, newest first, and the time reached if there are more.
local from, before, batch, limit = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

local entries = redis.call('ZREVRANGEBYSCORE', KEYS[1], '(' .. before, from, 'WITHSCORES', 'LIMIT', 0, batch)
local found = {}
for at = 1, #entries, 2 do
  local holds = true
  for needle = 5, #ARGV do
    holds = holds and string.find(entries[at], ARGV[needle], 1, true)
  end
  if holds then
    found[#found + 1] = entries[at]
  end
  if #found >= limit or at + 1 == 2 * batch then
    return { found, entries[at + 1] }
  end
end
return { found, false }
