-- Shared by the limiter scripts.
-- ARGV: the cost; "hit" or "peek"; then each rate's limit and period in ms, shortest period first.
-- The reply has three numbers for each rate: what was left before this hit, the ms until the cost
-- fits (0 if it does), and the ms until the whole limit is back.
local key, cost, hit = KEYS[1], tonumber(ARGV[1]), ARGV[2] == 'hit'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local reply, charge = '', hit

local function report(left, wait, reset)
  charge = charge and wait == 0
  reply = reply .. string.format('%d %d %d ', left, wait, reset)
end
