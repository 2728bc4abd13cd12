-- Compiled code would keep references to requests that have ended.
jit.off()

local small, retry_buffer = 32 * 2^10, 2^20
local has_body = {POST = true, PUT = true, PATCH = true}
local services, budget = {}

-- Each worker thread has its own copy of this script, and so its own part of the budget.
local function workers()
  local given = read("/proc/self/cmdline"):match("%z%-%-concurrency%z(%d+)")
  return math.max(tonumber(given or "") or select(2, read("/proc/cpuinfo"):gsub("processor%s*:", "")), 1)
end

-- Lua is not told when a request ends. Its entry is weak, and goes with a collection after that.
-- Those take time, so a service that is found full is not looked at again for 50 ms.
local function is_full(service, now)
  if service.bytes >= budget and math.abs(now - service.found_full) > 50 then
    -- The first collection only runs the finalizers.
    collectgarbage()
    collectgarbage()
    service.bytes = 0
    for _, bytes in pairs(service.requests) do service.bytes = service.bytes + bytes end
    service.found_full = service.bytes >= budget and now or 0
  end
  return service.bytes >= budget
end

function envoy_on_request(request)
  local size = request:streamInfo():filterState():get("muster.size") or ""
  local header_bytes, length, method, protocol, name = size:match("^(%d+) (%S+) (%S+) (%S+) (~?[^~]*)")
  -- Envoy has removed Transfer-Encoding. An HTTP/2 stream of no stated length is left to the overload manager.
  local chunked = length == "-" and has_body[method] and protocol == "HTTP/1.1" and not request:headers():get("upgrade")
  local body_bytes = chunked and retry_buffer or math.min(tonumber(length or "") or 0, retry_buffer)
  if not name or header_bytes + body_bytes <= small then return end
  -- Envoy keeps the headers as they came, as it has parsed them and as it sends them.
  header_bytes = 3 * header_bytes

  if not budget then
    local memory = memory_limit()
    if not memory then return end
    budget = math.max(memory / 8 / workers(), 4 * retry_buffer)
  end
  services[name] = services[name] or {bytes = 0, found_full = 0, requests = setmetatable({}, {__mode = "k"})}
  local service = services[name]
  if is_full(service, request:timestamp()) then
    request:respond({[":status"] = "503", ["x-muster-overflow"] = "true"}, "too many large requests to this service")
  end
  local function charge(bytes)
    service.bytes, service.requests[request] = service.bytes + bytes - (service.requests[request] or 0), bytes
  end
  charge(header_bytes + body_bytes)
  if chunked then
    local received = 0
    for chunk in request:bodyChunks() do
      received = received + chunk:length()
      if received >= retry_buffer then return end
    end
    charge(header_bytes + received)
  end
end
