-- Earlier filters put the request's URL, and what each regex makes of it, into metadata.
function envoy_on_request(request)
  local settings = request:filterContext()
  local made = request:streamInfo():dynamicMetadata():get("muster") or {}
  for _, redirect in ipairs(settings:get("redirects") or {}) do
    local location = made[redirect.location]
    local matched = made[redirect.matched] == "yes"
    -- Envoy leaves out a value that is too long. The redirect may be all that keeps the request from the service.
    local incomplete = redirect.path and (not made[redirect.path] or not made.query and request:headers():get(":path"):find("?", 1, true))
    if incomplete or matched and not location then
      request:respond({[":status"] = "414"}, "")
    elseif matched and location ~= made[redirect.url] then
      local status = request:headers():get(":method") == "GET" and redirect.get or redirect.other
      request:respond({[":status"] = status, location = location}, "")
    end
  end
  if settings:get("location_prefix") then
    request:streamInfo():dynamicMetadata():set("muster", "host", request:headers():get(":authority"))
  end
end

local function without_port(host)
  return (host:lower():gsub(":%d*$", ""))
end

function envoy_on_response(response)
  local prefix = response:filterContext():get("location_prefix")
  local made = response:streamInfo():dynamicMetadata():get("muster")
  if not (prefix and made and made.host) then
    return
  end
  for _, name in ipairs({"location", "content-location", "uri"}) do
    local value = response:headers():get(name) or ""
    local origin, host, path = value:match("^(https?://([^/]*))(/.*)$")
    if origin and without_port(host) == without_port(made.host) then
      response:headers():replace(name, origin .. prefix .. path)
    elseif value:match("^/") and not value:match("^//") then
      response:headers():replace(name, prefix .. value)
    end
  end
end
