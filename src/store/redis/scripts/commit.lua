local expiry, weight, reply, lease = unpack(KEYS)
local ours, record, ttl_millis, size = unpack(ARGV)

-- Delete first: a script that has written may keep writing past `maxmemory`, and this reply is already paid for.
if redis.call('GET', lease) == ours then
  redis.call('DEL', lease)
end

local first = redis.call('HMGET', reply, 'fingerprint', 'record')
if first[1] then
  return (first[1] == fingerprint(ours) and first[2] == record) and 1 or 0
end

redis.call('HSET', reply, 'fingerprint', fingerprint(ours), 'record', record)
redis.call('PEXPIRE', reply, ttl_millis)
if redis.call('ZADD', expiry, whole(millis() + ttl_millis), size .. ':' .. string.sub(reply, -32)) == 1 then
  redis.call('INCRBY', weight, size)
end
return 1
