-- Returns whole hours from ARGV[2] up to ARGV[3], until they add up to a few thousand fields.
local prefix, from, before = unpack(ARGV)
local page, fields = {}, 0
while fields < 10000 do
  local hour = redis.call('ZRANGEBYSCORE', KEYS[1], from, '(' .. before, 'LIMIT', 0, 1)[1]
  if not hour then
    break
  end
  local counts = redis.call('HGETALL', prefix .. hour)
  page[#page + 1] = { hour, counts }
  fields = fields + #counts / 2
  from = '(' .. hour
end
return page
