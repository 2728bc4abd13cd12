-- This runs as Envoy loads its bootstrap, before it reads the variable for its xDS streams.
if not os.getenv("MUSTER_CAPACITY") then
  pcall(function()
    local ffi = require("ffi")
    ffi.cdef("int setenv(const char *name, const char *value, int overwrite);")
    ffi.C.setenv("MUSTER_CAPACITY", string.format("descriptors=%s memory=%.0f",
      read("/proc/self/limits"):match("Max open files%s+(%d+)") or 0, memory_limit() or 0), 0)
  end)
end

function envoy_on_request() end
function envoy_on_response() end
