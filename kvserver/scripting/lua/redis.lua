-- The `redis` table: one for running scripts, and one for a library while it loads.
local host, sandbox = ...
local execute, execute_list, MAX_DIRECT = host.execute, host.execute_list, host.max_direct
local python = sandbox.python
local error, select, type = error, select, type

-- `execute` returns a finished value, or true for OK, or else nil, one of these shapes, and its parts.
local STATUS, ARRAY, BOXED, FAILURE = 1, 2, 3, 4

local function build(raises, value, shape, ...)
  if not shape then
    return value == true and {ok = 'OK'} or value
  elseif shape == STATUS then
    return {ok = ...}
  elseif shape == ARRAY then
    return {...}
  elseif shape == BOXED or (shape == FAILURE and not raises) then
    return (...)[1]
  end
  error(shape == FAILURE and (...)[1] or 'not enough memory', 0)
end

local function caller(raises)
  return function(...)
    local count = select('#', ...)
    if count > MAX_DIRECT then
      return build(raises, execute_list({...}, count))
    end
    return build(raises, execute(...))
  end
end

local function takes_one_string(make_reply)
  return function(...)
    if select('#', ...) ~= 1 or type((...)) ~= 'string' then
      return {err = 'ERR wrong number or type of arguments'}
    end
    return make_reply(...)
  end
end

local function error_reply(text)
  text = string.gsub(text, '^%-', '')
  local code, message = string.match(text, '^([^ ]*) (.*)')
  message = string.match(message or text, '^[\r\n]*(.*)')
  return {err = (code or 'ERR') .. ' ' .. (string.match(message, '^.*[^\r\n]') or '')}
end

local shared = {
  log = python('log'),
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
  REDIS_VERSION = host.version, REDIS_VERSION_NUM = host.version_number,
}

local loading = sandbox.copy(shared)
loading.register_function = python('register_function')

local running = sandbox.copy(shared)
running.call = caller(true)
running.pcall = caller(false)
running.error_reply = takes_one_string(error_reply)
running.status_reply = takes_one_string(function(text) return {ok = text} end)
running.acl_check_cmd = python('acl_check_cmd')
running.set_repl = python('set_repl')
running.setresp = python('setresp')
running.sha1hex = python('sha1hex')
running.REPL_NONE, running.REPL_AOF, running.REPL_ALL = 0, 1, 3
running.REPL_REPLICA, running.REPL_SLAVE = 2, 2

if not host.for_functions then
  -- Effects are always what is replicated, and no debugger is ever attached.
  function running.replicate_commands() return true end
  function running.breakpoint() return false end
  function running.debug() end
end

return sandbox.read_only(running), sandbox.read_only(sandbox.strict(loading))
