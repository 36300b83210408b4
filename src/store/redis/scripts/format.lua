-- Answers the store's format version, and marks a new store with ours.
local found = redis.call('GET', KEYS[1])
if not found then
  redis.call('SET', KEYS[1], ARGV[1])
end
return found or ARGV[1]
