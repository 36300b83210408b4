-- Returns the documents in the list KEYS[2], else up to ARGV[1] of everyone's.
local found, most = {}, tonumber(ARGV[1])
for _, list in ipairs(KEYS[2] and { KEYS[2] } or redis.call('SRANDMEMBER', KEYS[1], most)) do
  for _, info in ipairs(redis.call('HVALS', list)) do
    if #found == most then
      return found
    end
    found[#found + 1] = info
  end
end
return found
