-- Prepended to every script.

local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function millis()
  return math.floor(micros() / 1000)
end

-- Lua would write a large number with an exponent, which Redis does not accept as an integer.
local function whole(number)
  return string.format('%.0f', number)
end

-- A lease is the request's fingerprint, then the holder's token.
local function fingerprint(lease)
  return string.sub(lease, 1, 32)
end

-- Redis removes expired replies itself. This subtracts them from the total size, and returns whether more are left.
local function subtract_expired(expiry, weight)
  local expired = redis.call('ZRANGEBYSCORE', expiry, '-inf', whole(millis()), 'LIMIT', 0, 500)
  for _, entry in ipairs(expired) do
    redis.call('ZREM', expiry, entry)
    redis.call('DECRBY', weight, string.match(entry, '^%d+'))
  end
  return #expired == 500
end

-- Each limit is stored as the time at which its bucket is full again, at most a week ahead.
local function owe(key, field, full_at, now)
  full_at = math.min(full_at, now + 7 * 86400e6)
  redis.call('HSET', key, field, string.format('%.2f', full_at))
  local life = math.ceil((full_at - now) / 1000) + 3600e3
  if redis.call('PTTL', key) < life then
    redis.call('PEXPIRE', key, whole(life))
  end
end

