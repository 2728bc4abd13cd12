-- Takes a route's steps of authentication in their order. Each returns the answer for the client, or nothing if the
-- request may go on. After a call has yielded, request:headers() and request:filterContext() must be asked for again.
local hop_by_hop = {
  connection = true, ["keep-alive"] = true, te = true, trailer = true, upgrade = true, expect = true,
  ["transfer-encoding"] = true, ["content-length"] = true,
}

local function list(value)
  return type(value) == "table" and value or {value}
end

local function replace(headers, name, values)
  headers:remove(name)
  for _, value in ipairs(list(values)) do
    headers:add(name, value)
  end
end

local function metadata(handle, namespace)
  return handle:streamInfo():dynamicMetadata():get(namespace) or {}
end

local function client_ip(request)
  return request:streamInfo():downstreamRemoteAddress():match("^%[?(.-)%]?:%d+$")
end

-- Asks the verifier in muster run. The call itself fails only if Envoy has no such cluster.
local function verify(request, path, headers, body)
  headers[":method"], headers[":authority"], headers[":path"] = "POST", "verifier", path
  local ok, answer, text = pcall(request.httpCall, request, "~verifier", headers, body or "",
    {timeout_ms = 30000, send_xff = false, trace_sampled = false})
  if not ok then
    return {[":status"] = "403"}, "this route needs a gateway that muster run has started\n"
  end
  return answer, text
end

local steps = {}

-- Passwords

local base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

-- Returns the name in basic credentials. It only chooses a hash: the verifier reads the credentials for itself.
local function basic_user(authorization)
  local name, bits, count = {}, 0, 0
  for digit in (authorization:match("^%a+ +([%w+/]+)") or ""):sub(1, 344):gmatch(".") do
    bits, count = bits * 64 + base64:find(digit, 1, true) - 1, count + 6
    if count >= 8 then
      count = count - 8
      table.insert(name, string.char(math.floor(bits / 2 ^ count)))
      bits = bits % 2 ^ count
    end
  end
  return table.concat(name):match("^(.-):")
end

function steps.password(request, step)
  local headers, settings = request:headers(), request:filterContext()
  local authorization, user = headers:get("authorization") or "", nil
  local refusal = {[":status"] = "401", ["www-authenticate"] = step.challenge, ["content-type"] = "text/plain"}
  if step.digest then
    user = authorization:match('[ ,]username="(.-)"')
  else
    user = basic_user(authorization)
    if not user then
      return refusal, "401 Unauthorized\n"
    end
  end
  -- An unknown name is tried against another user's hash, so that the time taken does not tell which names exist.
  if not (user and settings:get(step.users .. user)) then
    user = step.decoy
  end
  local answer, body = verify(request, step.digest and "/digest" or "/basic", {
    authorization = authorization, ["x-user"] = user, ["x-hash"] = settings:get(step.users .. user),
    ["x-service"] = step.service, ["x-route"] = step.route, ["x-client"] = client_ip(request),
    ["x-method"] = headers:get(":method"), ["x-target"] = headers:get(":path"),
  })
  if answer[":status"] == "401" then
    refusal["www-authenticate"] = answer["www-authenticate"] or step.challenge
    return refusal, "401 Unauthorized\n"
  elseif answer[":status"] ~= "200" then
    return {[":status"] = answer[":status"], ["retry-after"] = answer["retry-after"]}, body
  end
  request:headers():replace("x-muster-user", user)
end

-- Tokens

-- Returns the values of a claim as texts, or nothing if the token lacks it. A name may have dots itself, as a URL does.
local function claim(payload, name)
  local value = payload[name]
  if value == nil then
    for dot in name:gmatch("()%.") do
      local inner = payload[name:sub(1, dot - 1)]
      if type(inner) == "table" then
        return claim(inner, name:sub(dot + 1))
      end
    end
  end
  local texts = {}
  for _, item in ipairs(list(value)) do
    if type(item) == "number" and item % 1 == 0 then
      table.insert(texts, string.format("%.0f", item))
    elseif type(item) ~= "table" then
      table.insert(texts, tostring(item))
    end
  end
  return texts[1] and texts
end

local function has_claim(payload, name, wanted)
  for _, value in ipairs(claim(payload, name) or {}) do
    if not wanted or wanted[value] then
      return true
    end
    for word in ((name == "scope" or name == "scp") and value or ""):gmatch("%S+") do
      if wanted[word] then
        return true
      end
    end
  end
  return false
end

-- Envoy's filter has checked the signature and the times, and has left the payload.
function steps.token(request, step)
  local payload = metadata(request, "envoy.filters.http.jwt_authn").payload
  if not payload or payload.iss ~= step.issuer or step.audiences and not has_claim(payload, "aud", step.audiences) then
    return {[":status"] = "401", ["www-authenticate"] = 'Bearer error="invalid_token"'}, "the token is from another issuer or for another audience\n"
  end
  for _, required in ipairs(step.claims or {}) do
    if not has_claim(payload, required.name, required.values) then
      return {[":status"] = "403", ["www-authenticate"] = 'Bearer error="insufficient_scope"'}, "the token lacks a claim\n"
    end
  end
  for header, name in pairs(step.claim_headers or {}) do
    local value = table.concat(claim(payload, name) or {}, ",")
    replace(request:headers(), header, value ~= "" and not value:find("%c") and value or nil)
  end
end

-- Forward auth. Envoy's own ext_authz cannot ask a fixed path with GET, and takes only 200 for a yes.

-- Returns the path and query as earlier steps leave them, or nothing if that path is too long for metadata.
local function target(request, step)
  local sent = request:headers():get(":path")
  if not step.path_key then
    return sent
  end
  local path = metadata(request, "muster")[step.path_key]
  return path and path .. (sent:match("%?.*") or "")
end

local function question(request, step, uri)
  local headers, only, asked = request:headers(), step.request_headers, {}
  local function pass(name, value)
    local forwarded = name:sub(1, 12) == "x-forwarded-"
    local wanted = forwarded and step.trust_forwarded or not forwarded and (not only or only[name])
    if wanted and name:sub(1, 1) ~= ":" and not hop_by_hop[name] then
      asked[name] = asked[name] or {}
      table.insert(asked[name], value)
    end
  end
  local replaced = step.headers or {}
  if step.user_header then
    replaced[step.user_header] = headers:get("x-muster-user") or ""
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
    method = headers:get(":method"), host = step.new_host or headers:get(":authority"), uri = uri,
    proto = headers:get("x-forwarded-proto"), port = port, ["for"] = client_ip(request),
  }) do
    asked["x-forwarded-" .. name] = asked["x-forwarded-" .. name] or value
  end
  asked[":method"], asked[":authority"], asked[":path"] = step.keep_method and headers:get(":method") or "GET", step.host, step.path
  -- Envoy takes these off. A call has none of the route's retries, and one dead instance would fail its share of requests.
  asked["x-envoy-retry-on"] = asked[":method"] == "GET" and "reset" or "connect-failure,refused-stream,reset-before-request"
  asked["x-envoy-max-retries"] = "3"
  return asked
end

local function body_of(request)
  -- What follows an upgrade is no body, and has no end to wait for.
  local body = not request:headers():get("upgrade") and request:body()
  return body and body:getBytes(0, body:length()) or ""
end

local function resolve(location, step)
  if location:find("^%a[%w+.-]*:") then
    return location
  elseif location:find("^//") then
    return step.origin:match("^%a+:") .. location
  end
  local base = location:find("^/") and "" or step.path:match(location:find("^[?#]") and "^[^?]*" or "^[^?]*/")
  return step.origin .. base .. location
end

local function denial(step, answer, body)
  if step.sign_in and answer[":status"] == "401" then
    return {[":status"] = "302", location = step.sign_in}
  end
  for name in pairs(hop_by_hop) do
    answer[name] = nil
  end
  answer["x-envoy-upstream-service-time"] = nil
  if step.origin and type(answer.location) == "string" then
    answer.location = resolve(answer.location, step)
  end
  return answer, body
end

-- Adds to a set the headers of the request and of the answer that match the step's expression. Lua has no RE2.
local function add_matching(request, step, answer, names)
  local lines = {step.response_regex}
  for _, headers in ipairs({request:headers(), answer}) do
    for name in pairs(headers) do
      local own = name == "host" or name == "x-forwarded-for" or name:find("^:") or name:find("^x%-envoy%-") or name:find("^x%-muster%-")
      if not (own or hop_by_hop[name]) then
        table.insert(lines, name)
      end
    end
  end
  local verdict, matching = verify(request, "/match", {}, table.concat(lines, "\n"))
  if verdict[":status"] ~= "200" then
    return {[":status"] = verdict[":status"]}, matching
  end
  for name in (matching or ""):gmatch("[^\n]+") do
    names[name] = true
  end
end

local function cookie_name(line)
  return line:match("^%s*(.-)%s*=") or ""
end

function steps.forward(request, step)
  local uri = target(request, step)
  if not uri then
    return {[":status"] = "414"}
  end
  local stated = tonumber(request:headers():get("content-length") or "") or 0
  local sent = step.max_body and stated <= step.max_body and body_of(request) or ""
  if step.max_body and math.max(stated, #sent) > step.max_body then
    return {[":status"] = "401"}
  end
  local answer, body = request:httpCall(step.cluster, question(request, step, uri), sent,
    {timeout_ms = 30000, send_xff = false, return_duplicate_headers = true})
  if step.max_answer and #(body or "") > step.max_answer then
    return {[":status"] = "401"}
  elseif answer[":status"]:sub(1, 1) ~= "2" then
    return denial(step, answer, body)
  end
  local copied = step.response_headers or {}
  if step.response_regex then
    local failure, text = add_matching(request, step, answer, copied)
    if failure then
      return failure, text
    end
  end
  for name in pairs(copied) do
    replace(request:headers(), name, answer[name])
  end
  if step.cookies and answer["set-cookie"] then
    request:streamInfo():dynamicMetadata():set("muster.auth", step.cookies_key, table.concat(list(answer["set-cookie"]), "\n"))
  end
end

-- Puts those of an answer's cookies that the step names in the place of the service's.
local function pass_cookies(response, step, set_by_server)
  local lines = {}
  for name, line in pairs(response:headers()) do
    if name == "set-cookie" and not step.cookies[cookie_name(line)] then
      table.insert(lines, line)
    end
  end
  for line in set_by_server:gmatch("[^\n]+") do
    if step.cookies[cookie_name(line)] then
      table.insert(lines, line)
    end
  end
  replace(response:headers(), "set-cookie", lines)
end

local function authenticate(request)
  request:streamInfo():dynamicMetadata():set("muster.auth", "reached", true)
  for _, step in ipairs(request:filterContext():get("steps") or {}) do
    local answer, body = steps[step.kind](request, step)
    if answer then
      return answer, body
    end
  end
end

function envoy_on_request(request)
  -- After an error in a script, Envoy would let the request through.
  local ok, answer, body = pcall(authenticate, request)
  -- Reports tell by this which script has answered.
  if ok and answer then
    request:streamInfo():dynamicMetadata():set("muster.auth", "answered", true)
  end
  if not ok then
    request:logErr(tostring(answer))
    request:respond({[":status"] = "500"}, "")
  elseif answer then
    request:respond(answer, body or "")
  end
end

function envoy_on_response(response)
  local left, settings = metadata(response, "muster.auth"), response:filterContext()
  -- Envoy's own filter for basic auth, which comes before this one, names the URL as the realm.
  if not left.reached and settings:get("challenge") and (response:headers():get("www-authenticate") or ""):find("^Basic") then
    response:headers():replace("www-authenticate", settings:get("challenge"))
  end
  local all = settings:get("has_cookies") and settings:get("steps") or {}
  for i = #all, 1, -1 do
    if all[i].cookies and left[all[i].cookies_key] then
      pass_cookies(response, all[i], left[all[i].cookies_key])
    end
  end
end
