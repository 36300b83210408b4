local expiry, weight, reply, lease, recovering = unpack(KEYS)
local ours, lease_millis, limit = ARGV[1], ARGV[2], tonumber(ARGV[3])

local stored = redis.call('HGET', reply, 'fingerprint')
if stored == fingerprint(ours) then
  return { 'stored', redis.call('HGET', reply, 'record') or '', redis.call('PTTL', reply) }
elseif stored then
  return { 'conflict', '', 0 }
end

local holder = redis.call('GET', lease)
if holder and holder ~= ours then
  return { fingerprint(holder) == fingerprint(ours) and 'held' or 'conflict', '', 0 }
end

-- During recovery the key may only look free: a replica may be about to restore its lease or its reply.
if not holder and redis.call('EXISTS', recovering) == 1 then
  return { 'recovering', '', 0 }
end

local function is_full()
  return tonumber(redis.call('GET', weight) or 0) >= limit
end
if is_full() then
  subtract_expired(expiry, weight)
  if is_full() then
    return { 'full', '', 0 }
  end
end

redis.call('SET', lease, ours, 'PX', lease_millis)
return { 'won', '', 0 }
