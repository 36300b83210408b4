local list, document, lists, total = unpack(KEYS)
local weight = redis.call('HGET', document, 'weight')
redis.call('DEL', document)
redis.call('DECRBY', total, weight or 0)
local removed = redis.call('HDEL', list, ARGV[1])
if redis.call('EXISTS', list) == 0 then
  redis.call('SREM', lists, list)
end
return removed
