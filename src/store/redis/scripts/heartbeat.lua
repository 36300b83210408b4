-- Returns the store's format version, and whether it is recovering from a gap in the replicas' heartbeats.
local format, alive, recovering = unpack(KEYS)
local our_version, was_running, alive_millis, recovery_millis = unpack(ARGV)

local found = redis.call('GET', format)
if not found then
  redis.call('SET', format, our_version)
elseif tonumber(found) > tonumber(our_version) then
  return { found, 0 }
end
-- Format 2 only adds keys. A mark of 1 is left as it is, so that older replicas run on during a rolling upgrade.

-- A server that is full or read-only refuses these writes, and new leases too.
if redis.pcall('PEXPIRE', alive, alive_millis) ~= 1 then
  redis.pcall('SET', alive, 1, 'PX', alive_millis)
  if was_running == '1' then
    redis.pcall('SET', recovering, 1, 'PX', recovery_millis)
  end
end
return { found or our_version, redis.call('EXISTS', recovering) }
