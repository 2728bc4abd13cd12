-- Has the compressors treat a response as its route asks. They leave alone one that names an encoding, and take one that
-- names neither a type nor a length.
local function hide(headers, name)
  local value = headers:get(name)
  if value then
    headers:replace("x-muster-" .. name, value)
    headers:remove(name)
  end
end

function envoy_on_response(response)
  local settings, headers = response:filterContext(), response:headers()
  if headers:get("content-encoding") then
    return
  end
  local media_type = (headers:get("content-type") or ""):lower():match("^[^;%s]*")
  local only, length = settings:get("only"), tonumber(headers:get("content-length") or "")
  if media_type:find("^application/grpc") or settings:get("except")[media_type] or next(only) and not only[media_type]
      or length and length < settings:get("min") then
    headers:add("content-encoding", "x-muster-exempt")
    return
  end
  -- The compressors would drop it.
  hide(headers, "etag")
  -- A body with no length may be a stream of events, which a compressor can hold back.
  if length or only[media_type] then
    hide(headers, "content-type")
    hide(headers, "content-length")
  end
end
