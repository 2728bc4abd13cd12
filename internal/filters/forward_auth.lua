-- Envoy's own ext_authz cannot ask a fixed path with GET, and takes only 200 for a yes.
local hop_by_hop = {
  connection = true, ["keep-alive"] = true, te = true, trailer = true, upgrade = true, expect = true,
  ["transfer-encoding"] = true, ["content-length"] = true,
}

-- Returns the path and query as earlier steps leave them, or nothing if that path is too long for metadata.
local function target(request, settings)
  local sent, key = request:headers():get(":path"), settings:get("path_key")
  if not key then
    return sent
  end
  local path = (request:streamInfo():dynamicMetadata():get("muster") or {})[key]
  return path and path .. (sent:match("%?.*") or "")
end

local function question(request, settings, uri)
  local headers, only, asked = request:headers(), settings:get("request_headers"), {}
  local function pass(name, value)
    local forged = name:sub(1, 12) == "x-forwarded-" and not settings:get("trust_forwarded")
    if name:sub(1, 1) ~= ":" and not hop_by_hop[name] and not forged and (not only or only[name]) then
      asked[name] = asked[name] or {}
      table.insert(asked[name], value)
    end
  end
  local replaced = settings:get("headers") or {}
  if settings:get("user_header") then
    replaced[settings:get("user_header")] = headers:get("x-muster-user") or ""
  end
  for name, value in pairs(headers) do
    if not replaced[name] then
      pass(name, value)
    end
  end
  for name, value in pairs(replaced) do
    if value ~= "" then
      pass(name, value)
    end
  end
  local port = headers:get(":authority"):match(":(%d+)$") or headers:get("x-forwarded-proto") == "https" and "443" or "80"
  for name, value in pairs({
    method = headers:get(":method"), host = settings:get("new_host") or headers:get(":authority"), uri = uri,
    proto = headers:get("x-forwarded-proto"), port = port,
    ["for"] = request:streamInfo():downstreamRemoteAddress():match("^%[?(.-)%]?:%d+$"),
  }) do
    asked["x-forwarded-" .. name] = asked["x-forwarded-" .. name] or value
  end
  asked[":method"], asked[":authority"], asked[":path"] = "GET", settings:get("host"), settings:get("path")
  return asked
end

-- Returns the answer for the client, or nothing if the request may go on.
local function ask(request)
  local settings = request:filterContext()
  local uri = target(request, settings)
  if not uri then
    return {[":status"] = "414"}
  end
  -- The settings cannot be used once the call has yielded.
  local copied = settings:get("response_headers") or {}
  local answer, body = request:httpCall(settings:get("cluster"), question(request, settings, uri), "",
    {timeout_ms = 30000, send_xff = false, return_duplicate_headers = true})
  if answer[":status"]:sub(1, 1) ~= "2" then
    for name in pairs(hop_by_hop) do
      answer[name] = nil
    end
    return answer, body
  end
  for name in pairs(copied) do
    request:headers():remove(name)
    local values = answer[name] or {}
    for _, value in ipairs(type(values) == "table" and values or {values}) do
      request:headers():add(name, value)
    end
  end
end

function envoy_on_request(request)
  -- After an error in a script, Envoy would let the request through.
  local ok, answer, body = pcall(ask, request)
  if not ok then
    request:logErr(tostring(answer))
    request:respond({[":status"] = "500"}, "")
  elseif answer then
    request:respond(answer, body or "")
  end
end
