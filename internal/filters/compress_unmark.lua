-- Stands between the client and the compressors. It asks for the route's default encoding, and undoes compress_exempt.lua.
function envoy_on_request(request)
  local default = request:filterContext():get("default")
  if default ~= "" and not request:headers():get("accept-encoding") then
    request:headers():add("accept-encoding", default)
  end
end

function envoy_on_response(response)
  if response:headers():get("content-encoding") == "x-muster-exempt" then
    response:headers():remove("content-encoding")
  end
end
