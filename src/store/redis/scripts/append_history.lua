-- After the first three arguments come the time and the text of each entry.
local log, bytes = unpack(KEYS)
local oldest, max_bytes, max_removed = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local before = tonumber(redis.call('GET', bytes) or 0)
local total = before
for at = 4, #ARGV, 2 do
  total = total + redis.call('ZADD', log, ARGV[at], ARGV[at + 1]) * #ARGV[at + 1]
end
for _ = 1, max_removed do
  local first = redis.call('ZRANGE', log, 0, 0, 'WITHSCORES')
  if not first[1] or (tonumber(first[2]) >= oldest and total <= max_bytes) then
    break
  end
  redis.call('ZREMRANGEBYRANK', log, 0, 0)
  total = total - #first[1]
end
if total ~= before then
  redis.call('SET', bytes, whole(total))
end
