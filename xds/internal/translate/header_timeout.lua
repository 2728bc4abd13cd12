-- Answers 504 in the place of an attempt that follows one of timeout_ms or more. Envoy takes the end of an attempt's time
-- for a reset, after which it sends an idempotent request again.
function envoy_on_request(handle)
  local metadata, now = handle:streamInfo():dynamicMetadata(), handle:timestamp()
  local earlier = metadata:get("muster.attempt")
  -- Envoy's timers go by a coarser clock.
  if earlier ~= nil and now - earlier.began >= timeout_ms * 0.95 then
    handle:respond({[":status"] = "504"}, "upstream request timeout")
  end
  metadata:set("muster.attempt", "began", now)
end
