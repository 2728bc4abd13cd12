package report

import (
	"net/http"
	"strings"

	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"

	"github.com/muster/muster/internal/model/traffic"
)

// This file reads Envoy's response flags, response code details and TLS errors. Whatever it finds a cause for must pass
// the filter of the failure log, in package reportlog.

// ViaUpstream is the detail of a response that came from an instance.
const ViaUpstream = "via_upstream"

// httpCause returns why a request failed, or "" if it did not. A client that gave up, and an instance's own 4xx, are no failures.
func httpCause(status int, details string, common *datav3.AccessLogCommon) traffic.Cause {
	flags := common.GetResponseFlags()
	switch {
	case flags.GetUpstreamRequestTimeout():
		return traffic.Timeout
	case flags.GetUpstreamConnectionTermination(), flags.GetUpstreamRemoteReset(), flags.GetUpstreamProtocolError():
		if strings.Contains(details, "TLS_error") {
			return traffic.UpstreamTLS
		}
		return traffic.Reset
	case status < http.StatusBadRequest, details == ViaUpstream && status < http.StatusInternalServerError:
		return ""
	case details == ViaUpstream:
		return traffic.UpstreamError
	case flags.GetUpstreamConnectionFailure():
		return connectCause(details + common.GetUpstreamTransportFailureReason())
	case flags.GetNoHealthyUpstream(), flags.GetNoClusterFound():
		return traffic.NoInstance
	case flags.GetNoRouteFound():
		return traffic.NoRoute
	case flags.GetUpstreamOverflow(), flags.GetOverloadManager():
		return traffic.Overloaded
	case flags.GetStreamIdleTimeout(), flags.GetUpstreamMaxStreamDurationReached(), flags.GetDurationTimeout():
		return traffic.Timeout
	case flags.GetLocalReset():
		return traffic.Reset
	}
	return localCause(status, details, common)
}

// localCause returns why a filter or a route answered a request itself.
func localCause(status int, details string, common *datav3.AccessLogCommon) traffic.Cause {
	// The script for authentication leaves this mark on the requests that it answers.
	byAuth := common.GetMetadata().GetFilterMetadata()["muster.auth"].GetFields()["answered"].GetBoolValue()
	switch {
	case byAuth && status >= http.StatusInternalServerError, strings.Contains(details, "Jwks_remote_fetch_is_failed"):
		return traffic.AuthUnavailable
	case status == http.StatusUnauthorized:
		return traffic.Unauthenticated
	case status == http.StatusForbidden, byAuth && status != http.StatusTooManyRequests:
		return traffic.Denied
	case status == http.StatusTooManyRequests:
		return traffic.RateLimited
	case status == http.StatusRequestTimeout:
		return traffic.Timeout
	case status == http.StatusServiceUnavailable && details == "lua_response":
		return traffic.Overloaded
	case details == "direct_response" && status != http.StatusBadRequest, status >= http.StatusInternalServerError:
		return traffic.LocalReply
	}
	return traffic.BadRequest
}

// connectCause tells failures to connect apart, by Envoy's words for them.
func connectCause(reason string) traffic.Cause {
	switch reason = strings.ReplaceAll(reason, " ", "_"); {
	case strings.Contains(reason, "TLS_error"):
		return traffic.UpstreamTLS
	case strings.Contains(reason, "Connection_refused"):
		return traffic.ConnectRefused
	}
	return traffic.ConnectFailed
}

// tcpCause returns why a connection failed, or "" if it did not.
func tcpCause(common *datav3.AccessLogCommon) traffic.Cause {
	flags := common.GetResponseFlags()
	switch {
	case common.GetCustomTags()[ClosedTag] != "":
		return traffic.MissingCertificate
	case common.GetDownstreamTransportFailureReason() != "":
		return handshakeCause(common.GetDownstreamTransportFailureReason())
	case strings.HasPrefix(common.GetConnectionTerminationDetails(), "rbac_access_denied"):
		return traffic.Denied
	// The flag of a failed attempt stays set even if a later one succeeds.
	case flags.GetUpstreamRetryLimitExceeded(), flags.GetNoHealthyUpstream() && flags.GetUpstreamConnectionFailure():
		return connectCause(common.GetUpstreamTransportFailureReason())
	case flags.GetNoHealthyUpstream(), flags.GetNoClusterFound():
		return traffic.NoInstance
	case flags.GetUpstreamOverflow():
		return traffic.Overloaded
	case flags.GetNoRouteFound():
		return traffic.NoRoute
	}
	return ""
}

// handshakeCause returns the cause of a TLS error that is about a certificate, or else "". The others are mostly those of
// port checks and scanners.
func handshakeCause(reason string) traffic.Cause {
	hasAny := func(terms ...string) bool {
		for _, term := range terms {
			if strings.Contains(reason, term) {
				return true
			}
		}
		return false
	}
	switch {
	case hasAny("PEER_DID_NOT_RETURN_A_CERTIFICATE", "CERTIFICATE_VERIFY_FAILED"):
		return traffic.ClientCertificate
	case hasAny("ALERT_BAD_CERTIFICATE", "ALERT_UNKNOWN_CA", "ALERT_CERTIFICATE_", "ALERT_UNSUPPORTED_CERTIFICATE", "SDS"):
		return traffic.MissingCertificate
	}
	return ""
}
