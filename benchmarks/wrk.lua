-- Posts the bodies in a file in turn; each comes after a line that gives its length and its path.
-- {unique} in a header becomes text that no other request has.
-- wrk would abandon the requests in flight when its time is up. So this keeps the time itself, lets every
-- connection take its last answer, and then prints "drained" and waits to be interrupted.
local ffi = require("ffi")
ffi.cdef("typedef struct { long seconds, nanoseconds; } moment; int clock_gettime(int clock, moment *now);")

local MONOTONIC, A_DAY_MS = 1, 86400000
local moment = ffi.new("moment")
local heads, tails, sent = {}, {}, 0
local seconds, connections, deadline, stem

local function now()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.seconds) + tonumber(moment.nanoseconds) / 1e9
end

function init(args)
  seconds, connections = tonumber(args[2]), tonumber(args[3])
  local file = assert(io.open(args[1], "rb"))
  for line in file:lines() do
    local length, path = line:match("(%d+) (.+)")
    local whole = wrk.format("POST", path, nil, file:read(tonumber(length)))
    local from, to = whole:find("{unique}", 1, true)
    heads[#heads + 1] = from and whole:sub(1, from - 1) or whole
    tails[#heads] = from and whole:sub(to + 1)
  end
  stem = string.format("%.6f-", now())
  file:close()
end

function delay()
  deadline = deadline or now() + seconds
  if now() < deadline then
    return 0
  end
  connections = connections - 1
  if connections == 0 then
    wrk.thread:stop()
    print("drained")
    io.flush()
  end
  return A_DAY_MS
end

function request()
  local at = sent % #heads + 1
  sent = sent + 1
  return tails[at] and heads[at] .. stem .. sent .. tails[at] or heads[at]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"answered":%d,"refused":%d,"broken":%d,"microseconds":%d,"p50":%d,"p99":%d}',
    summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration, latency:percentile(50), latency:percentile(99)))
end
