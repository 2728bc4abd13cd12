-- Tells the service of the certificates that the client presented, in Traefik's two headers and forms.
-- Envoy's accessors know only the first certificate, and not every field, so this reads their DER.

local sextets = {}
for i, digit in ("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"):gmatch("()(.)") do
  sextets[digit:byte()] = i - 1
end

local function from_base64(text)
  return (text:gsub("=", ""):gsub("...?.?", function(group)
    local number = 0
    for i = 1, 4 do
      number = number * 64 + (sextets[group:byte(i) or 0] or 0)
    end
    return string.char(math.floor(number / 65536), math.floor(number / 256) % 256, number % 256):sub(1, #group - 1)
  end))
end

-- Returns the DER elements that follow each other in some bytes, each with its tag and its content.
local function elements(bytes)
  local list, at = {}, 1
  while at < #bytes do
    local tag, length = bytes:byte(at, at + 1)
    at = at + 2
    if length > 127 then
      local last = at + length - 129
      length = 0
      for i = at, last do
        length = length * 256 + bytes:byte(i)
      end
      at = last + 1
    end
    list[#list + 1], at = {tag = tag, content = bytes:sub(at, at + length - 1)}, at + length
  end
  return list
end

-- The attributes of a name in Traefik's order, each with its field, its label and its object identifier.
local attributes = {
  {"domaincomponent", "DC", "\9\146\38\137\147\242\44\100\1\25"}, {"country", "C", "\85\4\6"}, {"province", "ST", "\85\4\8"},
  {"locality", "L", "\85\4\7"}, {"organization", "O", "\85\4\10"}, {"organizationalunit", "OU", "\85\4\11"},
  {"serialnumber", "SN", "\85\4\5"}, {"commonname", "CN", "\85\4\3"},
}

local function describe_name(name, whose, fields)
  local parts = {}
  for _, attribute in ipairs(attributes) do
    for _, set in ipairs(fields[whose .. "." .. attribute[1]] and elements(name.content) or {}) do
      for _, pair in ipairs(elements(set.content)) do
        local id, value = unpack(elements(pair.content))
        if id.content == attribute[3] and value.content ~= "" then
          parts[#parts + 1] = attribute[2] .. "=" .. value.content
        end
      end
    end
  end
  return table.concat(parts, ",")
end

local function decimal(bytes)
  local digits = {0}
  for i = 1, math.min(#bytes, 64) do
    local carry, place = bytes:byte(i), 1
    while carry > 0 or place <= #digits do
      carry = carry + (digits[place] or 0) * 256
      digits[place], carry, place = carry % 10, math.floor(carry / 10), place + 1
    end
  end
  return table.concat(digits):reverse()
end

local function unix_time(time)
  local year, month, day, hour, minute, second = time.content:match("^(%d+)(%d%d)(%d%d)(%d%d)(%d%d)(%d%d)Z$")
  year, month = tonumber(year), tonumber(month)
  if time.tag == 0x17 then
    year = year + (year < 50 and 2000 or 1900)
  end
  -- Counting from March puts the leap day last.
  if month < 3 then
    year, month = year - 1, month + 12
  end
  local days = year * 365 + math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400) +
    math.floor((153 * (month - 3) + 2) / 5) + day - 719469
  return string.format("%.0f", ((days * 24 + hour) * 60 + minute) * 60 + second)
end

local function ip_text(bytes)
  if #bytes ~= 16 then
    return table.concat({bytes:byte(1, 4)}, ".")
  end
  local text = ":" .. bytes:gsub("(.)(.)", function(high, low) return string.format("%x:", high:byte() * 256 + low:byte()) end)
  for zeros = 8, 2, -1 do
    local short, found = text:gsub(":" .. string.rep("0:", zeros), "::", 1)
    if found > 0 then
      text = short
      break
    end
  end
  return (text:gsub("^:([^:])", "%1"):gsub("([^:]):$", "%1"))
end

-- Lists DNS names, then mail addresses, IPs and URIs.
local function alternative_names(extensions)
  local names = {}
  for _, extension in ipairs(extensions.tag == 0xa3 and elements(elements(extensions.content)[1].content) or {}) do
    local parts = elements(extension.content)
    for _, tag in ipairs(parts[1].content == "\85\29\17" and {0x82, 0x81, 0x87, 0x86} or {}) do
      for _, name in ipairs(elements(elements(parts[#parts].content)[1].content)) do
        if name.tag == tag then
          names[#names + 1] = tag == 0x87 and ip_text(name.content) or name.content
        end
      end
    end
  end
  return table.concat(names, ",")
end

local function describe(certificate, fields)
  local signed = elements(elements(elements(from_base64(certificate))[1].content)[1].content)
  local serial, _, issuer, validity, subject = unpack(signed, signed[1].tag == 0xa0 and 2 or 1)
  local period, parts = elements(validity.content), {}
  local function add(label, value)
    if value and value ~= "" then
      parts[#parts + 1] = label .. '="' .. value .. '"'
    end
  end
  add("Subject", describe_name(subject, "subject", fields))
  add("Issuer", describe_name(issuer, "issuer", fields))
  add("SerialNumber", fields.serialnumber and decimal(serial.content))
  add("NB", fields.notbefore and unix_time(period[1]))
  add("NA", fields.notafter and unix_time(period[2]))
  add("SAN", fields.sans and alternative_names(signed[#signed]))
  return table.concat(parts, ";")
end

local function query_escape(text)
  return (text:gsub("[^A-Za-z0-9_.~-]", function(char) return char == " " and "+" or string.format("%%%02X", char:byte()) end))
end

local function tell(request)
  local settings, ssl = request:filterContext(), request:streamInfo():downstreamSslConnection()
  local chain = ssl:urlEncodedPemEncodedPeerCertificateChain():gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
  local fields, certificates, descriptions = settings:get("fields"), {}, {}
  for body in chain:gmatch("BEGIN CERTIFICATE%-+([^-]+)") do
    certificates[#certificates + 1] = body:gsub("%s", "")
    descriptions[#certificates] = fields and describe(certificates[#certificates], fields)
  end
  local function set(name, value)
    request:headers():remove(name)
    if value and value ~= "" then
      request:headers():add(name, value)
      request:streamInfo():dynamicMetadata():set("muster", name, value)
    end
  end
  set("x-forwarded-tls-client-cert", settings:get("pem") and table.concat(certificates, ","))
  set("x-forwarded-tls-client-cert-info", fields and query_escape(table.concat(descriptions, ",")))
end

function envoy_on_request(request)
  local ok, failure = pcall(tell, request)
  if not ok then
    request:logErr(tostring(failure))
    request:respond({[":status"] = "500"}, "")
  end
end
