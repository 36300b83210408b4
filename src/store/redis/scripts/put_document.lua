local list, document, lists, total = unpack(KEYS)
local name, info, text, weight, max_count, max_weight = unpack(ARGV)

local old_weight = redis.call('HGET', document, 'weight')
if not old_weight and redis.call('HLEN', list) >= tonumber(max_count) then
  return 'too many'
end
local added = weight - (old_weight or 0)
if (redis.call('GET', total) or 0) + added > tonumber(max_weight) then
  return 'full'
end
redis.call('HSET', document, 'text', text, 'weight', weight)
redis.call('HSET', list, name, info)
redis.call('SADD', lists, list)
redis.call('INCRBY', total, whole(added))
return 'stored'
