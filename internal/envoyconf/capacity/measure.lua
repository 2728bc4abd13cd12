local function read(path)
  local file = io.open(path)
  if not file then return "" end
  local text = file:read("*a")
  file:close()
  return text or ""
end

-- The least of the machine's memory, the Nomad task's and that of each cgroup above Envoy, or nil.
local function memory_limit()
  local least
  local function bound(text, unit)
    local bytes = (tonumber(text or "") or 0) * unit
    if bytes > 0 then least = math.min(least or bytes, bytes) end
  end
  bound(read("/proc/meminfo"):match("MemTotal:%s*(%d+)"), 2^10)
  bound(os.getenv("NOMAD_MEMORY_MAX_LIMIT") or os.getenv("NOMAD_MEMORY_LIMIT"), 2^20)
  for controllers, group in read("/proc/self/cgroup"):gmatch("%d+:([^:\n]*):([^\n]*)") do
    while group do
      if controllers == "" then
        bound(read("/sys/fs/cgroup" .. group .. "/memory.max"), 1)
      elseif controllers:find("memory") then
        bound(read("/sys/fs/cgroup/memory" .. group .. "/memory.limit_in_bytes"), 1)
      end
      group = group:match("^(.*)/")
    end
  end
  return least
end

