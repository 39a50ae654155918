-- One sorted set logs the admitted hits for all the rates, scored by their time in microseconds.
-- A member is "<time> <total cost before it> <total cost after it>", so the usage of a window
-- is one subtraction, however many hits it holds.
local now_us = time[1] * 1000000 + time[2]

local function parse(member)
  local at, before, after = string.match(member or '0 0 0', '(%d+) (%d+) (%d+)')
  return tonumber(at), tonumber(before), tonumber(after)
end

local function hits_after(start, count)
  return redis.call('ZRANGEBYSCORE', key, string.format('(%d', start), '+inf', 'LIMIT', '0', count)
end

local oldest = redis.call('ZRANGE', key, '0', '0')[1]
local oldest_at, oldest_before, oldest_after = parse(oldest)
local newest_at, _, total = parse(oldest and redis.call('ZRANGE', key, '-1', '-1')[1])
local start

for i = 3, #ARGV, 2 do
  local limit, period = tonumber(ARGV[i]), ARGV[i + 1] * 1000
  start = now_us - period
  local first_at, before, after = oldest_at, oldest_before, oldest_after
  if newest_at <= start then
    before = total
  elseif oldest_at <= start then
    first_at, before, after = parse(hits_after(start, '1')[1])
  end
  local left, wait = limit - (total - before), 0
  if cost > left and cost <= limit then
    -- There is room once the hit that brought the total to `needed` has left the window.
    local needed = total + cost - limit
    if after < needed then
      for _, member in ipairs(hits_after(start, string.format('%d', needed - before))) do
        first_at, before, after = parse(member)
        if after >= needed then break end
      end
    end
    wait = first_at - start
  end
  local reset = hit and cost <= left and period or math.max(newest_at - start, 0)
  report(limit, left, math.ceil(wait / 1000), math.ceil(reset / 1000))
end

-- Here `start` is that of the longest period.
if charges() then
  -- Times must rise even if the clock steps back, or the log would lose its order.
  local at = math.max(now_us, newest_at + 1)
  local score = string.format('%d', at)
  redis.call('ZADD', key, score, string.format('%s %d %d', score, total, total + cost))
  redis.call('PEXPIREAT', key, string.format('%d', at / 1000 + ARGV[#ARGV] + 1))
  if oldest and oldest_at <= start then
    redis.call('ZREMRANGEBYSCORE', key, '-inf', string.format('%d', start))
  end
end
return decision()
