return subtract_expired(KEYS[1], KEYS[2]) and 1 or 0
