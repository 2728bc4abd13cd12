-- Takes the body off a mirrored request, or drops the request if it states a length above max_body.
function envoy_on_request(handle)
  local headers = handle:headers()
  if without_body then
    headers:replace("content-length", "0")
    for chunk in handle:bodyChunks() do
      chunk:setBytes("")
    end
  elseif (tonumber(headers:get("content-length") or "") or 0) > max_body then
    handle:respond({[":status"] = "413"}, "")
  end
end
