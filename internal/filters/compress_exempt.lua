-- Marks a response that its route exempts from compression. The compressors leave alone one that names an encoding.
function envoy_on_response(response)
  local settings, headers = response:filterContext(), response:headers()
  local media_type = (headers:get("content-type") or ""):lower():match("^[^;%s]*")
  local only, length = settings:get("only"), tonumber(headers:get("content-length") or "")
  local exempt = settings:get("except")[media_type] or next(only) and not only[media_type] or length and length < settings:get("min")
  if exempt and not headers:get("content-encoding") then
    headers:add("content-encoding", "x-muster-exempt")
  end
end
