local reserved, used = tonumber(ARGV[1]), tonumber(ARGV[2])
local limit = redis.call('HMGET', KEYS[1], 'tokens', 'per_token')
if limit[1] then
  local now = micros()
  owe(KEYS[1], 'tokens', math.max(now, math.max(tonumber(limit[1]), now) + (used - reserved) * limit[2]), now)
end
