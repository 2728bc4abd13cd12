-- Tests every IP that X-Forwarded-For came with against address lists. An IP is written as its version
-- and then each of its bits as a digit, so that the ranges which hold it are its beginnings.
local max_entries = 64

local function binary(number, width)
  local digits = {}
  for i = width, 1, -1 do
    digits[i], number = number % 2, math.floor(number / 2)
  end
  return table.concat(digits)
end

local function ipv4_bits(text)
  local bytes = {text:match("^(%d+)%.(%d+)%.(%d+)%.(%d+)$")}
  for i, byte in ipairs(bytes) do
    if tonumber(byte) > 255 then
      return nil
    end
    bytes[i] = binary(tonumber(byte), 8)
  end
  return #bytes == 4 and table.concat(bytes) or nil
end

local function group_bits(text)
  local bits = ""
  for group in text:gmatch("[^:]+") do
    local more = group:match("^%x%x?%x?%x?$") and binary(tonumber(group, 16), 16) or ipv4_bits(group)
    if not more then
      return nil
    end
    bits = bits .. more
  end
  return bits
end

local mapped = string.rep("0", 80) .. string.rep("1", 16)

-- Returns nothing for an entry that is no IP, such as "unknown".
local function written(text)
  if #text > 45 then
    return nil
  end
  if not text:find(":", 1, true) then
    local bits = ipv4_bits(text)
    return bits and "4" .. bits
  end
  local before, after = text:match("^(.-)::(.*)$")
  local head, tail = group_bits(before or text), group_bits(after or "")
  if not (head and tail) then
    return nil
  end
  local bits = head .. string.rep("0", before and 128 - #head - #tail or 0) .. tail
  if #bits ~= 128 then
    return nil
  end
  return bits:sub(1, 96) == mapped and "4" .. bits:sub(97) or "6" .. bits
end

local function within(ip, ranges)
  for length = 1, #ip do
    if ranges[ip:sub(1, length)] then
      return true
    end
  end
  return false
end

local function admits(request)
  local lists, count = request:filterContext():get("lists"), 0
  for entry in (request:headers():get("x-muster-sent-for") or ""):gmatch("[^,%s]+") do
    count = count + 1
    if count > max_entries then
      return false
    end
    local ip = written(entry)
    for _, list in ipairs(lists) do
      if ip and within(ip, list.ranges) == list.deny then
        return false
      end
    end
  end
  return true
end

function envoy_on_request(request)
  -- After an error in a script, Envoy would let the request through.
  local ok, admitted = pcall(admits, request)
  if not ok then
    request:logErr(tostring(admitted))
    request:respond({[":status"] = "500"}, "")
  elseif not admitted then
    request:respond({[":status"] = "403"}, "")
  end
end
