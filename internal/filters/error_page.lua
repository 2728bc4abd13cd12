-- Replaces some answers by a page from another service. Envoy's own custom_response filter would send the request
-- through the routes again, and needs a policy for each status.
local hop_by_hop = {
  connection = true, ["keep-alive"] = true, te = true, trailer = true, upgrade = true, expect = true,
  ["transfer-encoding"] = true, ["content-length"] = true,
}
-- These would get a part of the page, or none.
local conditional = {range = true, ["if-range"] = true, ["if-match"] = true, ["if-none-match"] = true,
  ["if-modified-since"] = true, ["if-unmodified-since"] = true}

-- A response's script cannot see the request, so its headers are left in the metadata.
function envoy_on_request(request)
  local lines = {}
  for name, value in pairs(request:headers()) do
    lines[#lines + 1] = name .. " " .. value
  end
  request:streamInfo():dynamicMetadata():set("muster.error_page", request:filterContext():get("key"), table.concat(lines, "\n"))
end

local function find(ranges, status)
  for _, range in ipairs(ranges) do
    if range.first <= status and status <= range.last then
      return range
    end
  end
end

local function escape(text)
  return (text:gsub("[^%w%-_.~]", function(c) return ("%%%02X"):format(c:byte()) end))
end

-- Returns the headers of the request for a page, and the client's method.
local function page_request(page, sent, status, original)
  local asked, pseudo, only = {}, {}, page.request_headers
  local function pass(name, value)
    if not hop_by_hop[name] and not conditional[name] and name:sub(1, 9) ~= "x-muster-" and (only[name] or not next(only)) then
      asked[name] = asked[name] or {}
      table.insert(asked[name], value)
    end
  end
  for name, value in sent:gmatch("(%S+) ([^\n]*)") do
    if name:sub(1, 1) == ":" then
      pseudo[name] = value
    elseif name == "x-muster-user" and (page.user_header or "") ~= "" then
      pass(page.user_header, value)
    elseif not page.replaced_headers[name] and not page.replaced_headers[name:gsub("%W", "-")] and name ~= "proxy-authorization" then
      pass(name, value)
    end
  end
  for name, value in pairs(page.replaced_headers) do
    if value ~= "" then
      pass(name, value)
    end
  end
  local url = pseudo[":scheme"] .. "://" .. pseudo[":authority"] .. pseudo[":path"]
  asked[":path"] = page.target:gsub("{(%a+)}", {status = status, originalStatus = original, url = escape(url)})
  asked[":method"], asked[":authority"] = "GET", page.host or pseudo[":authority"]
  -- Envoy takes these off. A call has none of the route's retries.
  asked["x-envoy-retry-on"], asked["x-envoy-max-retries"] = "reset", "3"
  return asked, pseudo[":method"]
end

local function replace_headers(headers, page, answer)
  local old = {}
  for name in pairs(headers) do
    old[name] = true
  end
  local function is_kept(name)
    return name == ":status" or page.kept_headers[name] or old[name] and (name == "www-authenticate" or name:sub(1, 15) == "access-control-")
  end
  for name in pairs(old) do
    if not is_kept(name) then
      headers:remove(name)
    end
  end
  for name, values in pairs(answer) do
    if not is_kept(name) and not hop_by_hop[name] and name:sub(1, 8) ~= "x-envoy-" then
      for _, value in ipairs(type(values) == "table" and values or {values}) do
        headers:add(name, value)
      end
    end
  end
end

-- Returns the page that the client gets, the status that it replaces, and its own. The last page is the first to see an
-- answer, and each of the others sees the status that those after it leave.
local function choose(pages, status)
  local page, original
  for i = #pages, 1, -1 do
    if find(pages[i].statuses, status) then
      page, original, status = pages[i], status, (find(pages[i].rewrites, status) or {}).to or status
    end
  end
  return page, original, status
end

function envoy_on_response(response)
  local settings = response:filterContext()
  local page, original, status = choose(settings:get("pages"), tonumber(response:headers():get(":status")))
  local sent = page and (response:streamInfo():dynamicMetadata():get("muster.error_page") or {})[settings:get("key")]
  if not sent or (tonumber(response:headers():get("content-length") or "") or 0) > settings:get("buffer") then
    return
  end
  -- The first answer must be read before the call, as Envoy would stream it on meanwhile.
  response:body(true)
  local asked, method = page_request(page, sent, status, original)
  local answer, body = response:httpCall(page.cluster, asked, "", {timeout_ms = 5000, send_xff = false, return_duplicate_headers = true})
  -- Only an answer from the service has this header.
  if not answer["x-envoy-upstream-service-time"] then
    if not page.always then
      return
    end
    answer, body = {}, "Bad Gateway"
  end
  body = body or ""
  response:body(true):setBytes(method == "HEAD" and "" or body)
  replace_headers(response:headers(), page, answer)
  response:headers():replace(":status", tostring(status))
  response:headers():replace("content-length", tostring(#body))
end
