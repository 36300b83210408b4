-- Returns whether the server evicts keys when it runs out of memory.
local info = redis.call('INFO', 'memory')
return (string.find(info, 'maxmemory:[1-9]') and not string.find(info, 'maxmemory_policy:noeviction')) and 1 or 0
