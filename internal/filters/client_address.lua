
-- Finds the client by each step's own strategy. This follows forwarded_for.lua in one script: it uses
-- that one's written and within, and replaces its envoy_on_request.

-- Returns the entries of X-Forwarded-For that a trusted proxy sent, and the peer, which the listener has added.
local function addresses(request)
  local headers, entries = request:headers(), {}
  for entry in ((headers:get("x-forwarded-for") or "") .. ","):gmatch("([^,]*),") do
    entries[#entries + 1] = entry:match("%S.*%S") or entry:match("%S") or ""
  end
  return entries, table.remove(entries)
end

-- Returns the entry that a strategy picks, or "" if there is none.
local function pick(strategy, entries, peer)
  if strategy.depth > 0 then
    return entries[#entries + 1 - strategy.depth] or ""
  elseif not strategy.excluded then
    return peer
  end
  for i = #entries, math.max(1, #entries + 1 - max_entries), -1 do
    local ip = written(entries[i])
    if entries[i] ~= "" and not (ip and within(ip, strategy.excluded)) then
      return entries[i]
    end
  end
  return ""
end

-- Returns the status with which a list turns the request away, if one does.
local function judge(request)
  local settings, metadata = request:filterContext(), request:streamInfo():dynamicMetadata()
  local entries, peer = addresses(request)
  for _, list in ipairs(settings:get("lists")) do
    local ip = written(pick(list, entries, peer))
    if (ip ~= nil and within(ip, list.ranges)) == list.deny then
      return list.status
    end
  end
  metadata:set("muster", "address_admitted", true)
  for _, limit in ipairs(settings:get("limits")) do
    local ip = written(pick(limit, entries, peer)) or "none"
    metadata:set("muster", limit.key, ip:sub(1, 1) == "6" and ip:sub(1, 1 + limit.subnet) or ip)
  end
end

function envoy_on_request(request)
  local ok, status = pcall(judge, request)
  if not ok then
    request:logErr(tostring(status))
    request:respond({[":status"] = "500"}, "")
  elseif status then
    request:respond({[":status"] = tostring(status)}, "")
  end
end
