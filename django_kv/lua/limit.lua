-- Shared by the limiter scripts.
-- ARGV: the cost; "hit" or "peek"; then each rate's limit and period in ms, shortest period first.
local key, cost, hit = KEYS[1], tonumber(ARGV[1]), ARGV[2] == 'hit'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Each rate reports what it has left, the ms until the cost fits (0 if it does), and the ms until
-- its whole limit is back. The tightest has the longest wait, or else the least left.
local tightest, least_left, longest_wait, its_reset = 0, 0, -1, 0

local function report(limit, left, wait, reset)
  if cost > limit then
    wait = math.huge
  end
  if wait > longest_wait or (wait == longest_wait and left <= least_left) then
    tightest, least_left, longest_wait, its_reset = limit, left, wait, reset
  end
end

local function charges()
  return hit and longest_wait == 0
end

-- "<limit> <remaining> <wait in ms, or inf> <reset in ms>"
local function decision()
  local remaining = math.max(charges() and least_left - cost or least_left, 0)
  local wait = longest_wait == 0 and '0' or string.format('%.0f', longest_wait)
  local reset = remaining < tightest and its_reset or 0
  return string.format('%d %d %s %d', tightest, remaining, wait, reset)
end
