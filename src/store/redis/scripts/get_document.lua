local info, text = redis.call('HGET', KEYS[1], ARGV[1]), redis.call('HGET', KEYS[2], 'text')
return info and text and { info, text }
