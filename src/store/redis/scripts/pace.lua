-- Reserves one call by the generic cell rate algorithm. Times are microseconds; an interval of 0 means no limit.
local limits, pause = unpack(KEYS)
local per_call, burst, per_token = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local tokens, max_wait = tonumber(ARGV[4]), tonumber(ARGV[5])
local now, minute, slack = micros(), 60e6, (burst - 1) * per_call

local limit = redis.call('HMGET', limits, 'calls', 'tokens')
local calls_full_at, tokens_full_at = tonumber(limit[1]) or now, tonumber(limit[2]) or now
local turn = now
if per_call > 0 then
  turn = math.max(turn, calls_full_at - slack)
end
if per_token > 0 then
  -- A call larger than the token bucket is admitted when the bucket is full.
  turn = math.max(turn, tokens_full_at - minute + math.min(tokens * per_token, minute))
end

-- A paused model's calls queue until the pause ends, at the same rate, without delaying the key's other models.
local paused = redis.call('HMGET', pause, 'until', 'calls')
local resumes_at, line_ends_at = tonumber(paused[1]) or 0, tonumber(paused[2]) or 0
local is_paused = math.max(resumes_at, line_ends_at) > turn
local start = math.max(turn, resumes_at, line_ends_at - slack)

local wait = math.ceil(start - now)
if wait > max_wait then
  return { 0, wait }
end
if per_call > 0 then
  owe(limits, 'calls', math.max(calls_full_at, turn) + per_call, now)
  if is_paused then
    owe(pause, 'calls', math.max(line_ends_at, start) + per_call, now)
  end
end
if per_token > 0 then
  redis.call('HSET', limits, 'per_token', ARGV[3])
  owe(limits, 'tokens', math.max(tokens_full_at, turn) + tokens * per_token, now)
end
return { 1, wait }
