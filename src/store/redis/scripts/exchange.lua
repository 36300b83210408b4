-- After the seven arguments named here come the watched accounts, then floors (last known totals) and the posting's
-- changes, four arguments each.
local last_sequence, holds, hours, first_period, second_period = unpack(KEYS)
local writer, sequence, held, lease_millis, keep_millis, watcher, watched = unpack(ARGV, 1, 7)
local now = millis()

-- A script is not rolled back, so a count that would overflow must not end it half-way.
local function add(key, field, amount)
  if type(redis.pcall('HINCRBY', key, field, amount)) == 'table' then
    redis.pcall('HSET', key, field, '9223372036854775807')
  end
end

-- A total below what a replica last saw means that a restart lost data, so restore it.
local changes = 8 + watched
while ARGV[changes] == 'floor' do
  local key, account, seen = unpack(ARGV, changes + 1, changes + 3)
  if tonumber(redis.call('HGET', key, account) or 0) < tonumber(seen) then
    redis.call('HSET', key, account, seen)
    redis.call('PEXPIRE', key, keep_millis)
  end
  changes = changes + 4
end

if tonumber(sequence) > tonumber(redis.call('GET', last_sequence) or 0) then
  -- If the server is out of memory, this first write fails and nothing has changed.
  redis.call('SET', last_sequence, sequence, 'PX', keep_millis)
  for at = changes, #ARGV, 4 do
    local kind, key, field, amount = unpack(ARGV, at, at + 3)
    if kind == 'hour' then
      redis.call('ZADD', hours, key, key)
    else
      add(key, field, amount)
    end
    if kind == 'spend' then
      redis.call('PEXPIRE', key, keep_millis)
    end
  end
  if held == '{}' then
    redis.call('HDEL', holds, writer)
  elseif held ~= '' then
    redis.call('HSET', holds, writer, whole(now + lease_millis) .. held)
    redis.call('PEXPIRE', holds, lease_millis)
  end
end

local spent, others = {}, {}
for index = 1, tonumber(watched) do
  local account = ARGV[7 + index]
  spent[index] = { redis.call('HGET', first_period, account) or 0, redis.call('HGET', second_period, account) or 0 }
end
local all = #spent > 0 and redis.call('HGETALL', holds) or {}
for at = 1, #all, 2 do
  local expires, amounts = string.match(all[at + 1], '^(%d+)(.*)$')
  if tonumber(expires) <= now then
    redis.call('HDEL', holds, all[at])
  elseif all[at] ~= watcher then
    others[#others + 1] = amounts
  end
end
return { spent, others }
