-- A window opens at its first hit. The key holds "<end in ms> <used>" for each rate.
local stored = string.gmatch(redis.call('GET', key) or '', '(%d+) (%d+)')
local state, life = '', 0

for i = 3, #ARGV, 2 do
  local limit, period = tonumber(ARGV[i]), tonumber(ARGV[i + 1])
  local ends, used = stored()
  ends, used = tonumber(ends) or 0, tonumber(used)
  if ends <= now then
    ends, used = now + period, 0
  end
  report(limit, limit - used, used + cost > limit and ends - now or 0, ends - now)
  life = math.max(life, ends - now)
  state = state .. string.format('%d %d ', ends, used + cost)
end

if charges() then
  redis.call('SET', key, state, 'PXAT', string.format('%d', now + life))
end
return decision()
