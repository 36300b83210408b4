-- After the first three arguments come the time and the text of each entry.
local log, bytes = unpack(KEYS)
local oldest, max_bytes, removable = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local before = tonumber(redis.call('GET', bytes) or 0)
-- Someone may have deleted the log by hand, and left its count.
local total = redis.call('EXISTS', log) * before

local function prune()
  while removable > 0 do
    local first = redis.call('ZRANGE', log, 0, 0, 'WITHSCORES')
    if not first[1] or (tonumber(first[2]) >= oldest and total <= max_bytes) then
      return
    end
    redis.call('ZREMRANGEBYRANK', log, 0, 0)
    total, removable = total - #first[1], removable - 1
  end
end

-- Prune first too, since a Redis that is out of memory would stop the script at its first ZADD.
prune()
for at = 4, #ARGV, 2 do
  total = total + redis.call('ZADD', log, ARGV[at], ARGV[at + 1]) * #ARGV[at + 1]
end
prune()
if total ~= before then
  redis.call('SET', bytes, whole(total))
end
