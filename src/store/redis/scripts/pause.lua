local now = micros()
owe(KEYS[1], 'until', math.max(tonumber(redis.call('HGET', KEYS[1], 'until')) or 0, now + ARGV[1]), now)
