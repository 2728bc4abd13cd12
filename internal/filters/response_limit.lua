-- Answers 500 in place of a response whose body is too large. Only one that does not state its length is kept in memory.
function envoy_on_request(request)
  request:streamInfo():dynamicMetadata():set("muster.response_limit", "method", request:headers():get(":method"))
end

local function refuse(response)
  local headers, kept, names = response:headers(), response:filterContext():get("kept_headers"), {}
  for name in pairs(headers) do
    names[name] = true
  end
  for name in pairs(names) do
    if name ~= ":status" and not kept[name] then
      headers:remove(name)
    end
  end
  headers:replace(":status", "500")
end

function envoy_on_response(response)
  local method = (response:streamInfo():dynamicMetadata():get("muster.response_limit") or {}).method
  local status = response:headers():get(":status")
  if not method or method == "HEAD" or status == "101" or status == "304" then
    return
  end
  local max, stated = response:filterContext():get("max"), tonumber(response:headers():get("content-length") or "")
  if not stated then
    local body = response:body()
    if body and body:length() > max then
      body:setBytes("")
      refuse(response)
    end
  elseif stated > max then
    refuse(response)
    for chunk in response:bodyChunks() do
      chunk:setBytes("")
    end
  end
end
