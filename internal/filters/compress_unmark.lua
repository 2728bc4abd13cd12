-- Stands between the client and the compressors. It asks for the route's default encoding, and undoes compress_exempt.lua.
function envoy_on_request(request)
  local default = request:filterContext():get("default")
  if default ~= "" and not request:headers():get("accept-encoding") then
    request:headers():add("accept-encoding", default)
  end
end

local function restore(headers, name)
  local value = headers:get("x-muster-" .. name)
  if value then
    headers:replace(name, value)
    headers:remove("x-muster-" .. name)
  end
end

function envoy_on_response(response)
  local headers = response:headers()
  if headers:get("content-encoding") == "x-muster-exempt" then
    headers:remove("content-encoding")
  elseif headers:get("content-encoding") then
    headers:remove("x-muster-content-length")
  end
  restore(headers, "etag")
  restore(headers, "content-type")
  restore(headers, "content-length")
end
