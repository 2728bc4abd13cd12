package routetable

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	previoushostsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// ConnectFailedHeader marks the 503 of a sidecar that could not reach its application. The request
// was never sent, so the caller's proxy may retry it, as it would a failed connect of its own.
const ConnectFailedHeader = "x-muster-connect-failed"

// resendIdempotent has an idempotent request retried when its connection ends before any answer. It
// is a header, which the router consumes, since a retry policy has one set of causes for all methods.
var resendIdempotent = envoyconf.Overwriting("x-envoy-retry-on", envoyconf.CEL(
	`request.method in ['GET', 'HEAD', 'OPTIONS', 'TRACE', 'PUT', 'DELETE'] && `+
		`!('x-envoy-retry-on' in request.headers && request.headers['x-envoy-retry-on'] == '`+onStatuses+`') ? 'reset' : ''`))

// onStatuses is Envoy's name for retries of the statuses that a policy lists. A route that puts it in the header is not
// subject to resendIdempotent.
const onStatuses = "retriable-status-codes"

// retriesOnlyStatuses reports whether a step forbids the retries of failed connections. Other proxies give those the status 502.
func retriesOnlyStatuses(retry routing.Retry) bool {
	return retry.StatusesOnly && !slices.Contains(retry.Statuses, http.StatusBadGateway)
}

var anotherHost = []*routev3.RetryPolicy_RetryHostPredicate{{
	Name: "envoy.retry_host_predicates.previous_hosts",
	ConfigType: &routev3.RetryPolicy_RetryHostPredicate_TypedConfig{
		TypedConfig: envoyconf.MustPack(&previoushostsv3.PreviousHostsPredicate{}),
	},
}}

// RetryFailedConnects gives a virtual host the default retries. toSidecars says that some of its destinations are in the mesh.
func RetryFailedConnects(host *routev3.VirtualHost, toSidecars bool) {
	host.RetryPolicy = connectRetryPolicy(toSidecars)
	if toSidecars {
		// An application that passed the mark on would have its own work retried.
		host.ResponseHeadersToRemove = []string{ConnectFailedHeader}
	}
}

// connectRetryPolicy returns the default policy. It retries only what no application has seen, which is safe for any method.
func connectRetryPolicy(toSidecars bool) *routev3.RetryPolicy {
	policy := &routev3.RetryPolicy{
		RetryOn:                       "connect-failure,refused-stream,reset-before-request",
		NumRetries:                    wrapperspb.UInt32(translate.ConnectRetries),
		RetryHostPredicate:            anotherHost,
		HostSelectionRetryMaxAttempts: 2 * translate.ConnectRetries,
		RetryBackOff:                  briefBackOff,
	}
	if toSidecars {
		policy.RetryOn += ",retriable-headers"
		policy.RetriableHeaders = envoyconf.HeaderMatchers(routing.HeaderExists(ConnectFailedHeader))
	}
	return policy
}

// briefBackOff is a back-off that starts with no pause. Envoy goes on reading a body while it pauses, and answers 507 if that
// outgrows the buffer.
var briefBackOff = &routev3.RetryPolicy_RetryBackOff{
	BaseInterval: durationpb.New(time.Millisecond), MaxInterval: durationpb.New(100 * time.Millisecond),
}

// AppRetryPolicy returns the retries towards a sidecar's own application. It leaves a failed connect to the caller, which can
// choose another instance.
func AppRetryPolicy() *routev3.RetryPolicy {
	return &routev3.RetryPolicy{RetryOn: "refused-stream", NumRetries: wrapperspb.UInt32(translate.AppRetries), RetryBackOff: briefBackOff}
}

// limitAttempts bounds each attempt's wait for an answer. The cluster's [routing.Upstream.HeaderTimeout] keeps the end
// of that wait from being retried.
func limitAttempts(action *routev3.RouteAction, limit time.Duration, toSidecars bool) {
	if action.GetRetryPolicy() == nil {
		action.RetryPolicy = connectRetryPolicy(toSidecars)
	}
	action.RetryPolicy.PerTryTimeout = durationpb.New(limit)
}

// chosenRetries returns the policy of a route that asks for retries.
func chosenRetries(retry routing.Retry, toSidecars bool) *routev3.RetryPolicy {
	policy := connectRetryPolicy(toSidecars)
	policy.NumRetries = wrapperspb.UInt32(retry.Attempts - 1)
	if len(retry.Statuses) > 0 {
		policy.RetryOn += "," + onStatuses
		policy.RetriableStatusCodes = retry.Statuses
	}
	if retriesOnlyStatuses(retry) {
		policy.RetryOn, policy.RetriableHeaders = onStatuses, nil
	}
	for _, on := range retry.On {
		policy.RetryOn += "," + on
	}
	switch {
	case retry.Pause != 0:
		policy.RetryBackOff = &routev3.RetryPolicy_RetryBackOff{BaseInterval: durationpb.New(retry.Pause)}
	case len(retry.Statuses)+len(retry.On) > 0:
		// A service that answers with errors gets Envoy's own pause of 25 ms.
		policy.RetryBackOff = nil
	}
	return policy
}

// SetTimeoutsAndRetries applies those of some steps to an action. Of two for one setting, the later counts.
func SetTimeoutsAndRetries(action *routev3.RouteAction, steps []routing.Step, toSidecars bool) {
	var perAttempt time.Duration
	for _, step := range steps {
		switch s := step.(type) {
		case routing.Retry:
			action.RetryPolicy = chosenRetries(s, toSidecars)
		case routing.Timeout:
			if s.Request != 0 {
				action.Timeout = durationpb.New(s.Request)
			}
			if s.Idle != 0 {
				action.IdleTimeout = durationpb.New(s.Idle)
			}
			perAttempt = cmp.Or(s.Headers, perAttempt)
		}
	}
	if perAttempt != 0 {
		limitAttempts(action, perAttempt, toSidecars)
	}
}
