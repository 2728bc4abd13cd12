-- A refused client would keep its connection, and a flood of them all the descriptors.
function envoy_on_response(response)
  if not response:headers():get("x-muster-overflow") then return end
  response:headers():remove("x-muster-overflow")
  local status = response:filterContext():get("status")
  if status then response:headers():replace(":status", status) end
  if response:streamInfo():protocol() ~= "HTTP/2" then
    response:streamInfo():drainConnectionUponCompletion()
  end
end
