-- Envoy's own buffer filter would keep every body in memory. One that states its length needs none.
function envoy_on_request(request)
  local max, headers = request:filterContext():get("max"), request:headers()
  local length = tonumber(headers:get("content-length") or "")
  -- What follows an upgrade is no body, and has no end to wait for.
  if not length and not (headers:get(":method") == "GET" and headers:get("upgrade")) then
    local body = request:body()
    length = body and body:length()
    if length then
      request:headers():replace("content-length", tostring(length))
    end
  end
  if length and length > max then
    request:respond({[":status"] = "413"}, "")
  end
end
