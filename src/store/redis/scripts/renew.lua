-- ARGV holds the lease for each key, then how long a lease lasts.
for index, lease in ipairs(KEYS) do
  local holder = redis.call('GET', lease)
  if holder == ARGV[index] then
    -- Unlike SET, this is allowed when the server is out of memory.
    redis.call('PEXPIRE', lease, ARGV[#ARGV])
  elseif not holder then
    redis.call('SET', lease, ARGV[index], 'PX', ARGV[#ARGV])
  end
end
