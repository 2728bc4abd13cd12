package report

import (
	"net/netip"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	datav3 "github.com/envoyproxy/go-control-plane/envoy/data/accesslog/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/traffic"
)

var sample = Report{
	Sampled: true, HasVerdicts: true,
	Clusters: []Cluster{{
		Name: "api",
		Hosts: []Host{
			{netip.MustParseAddrPort("10.0.0.1:80"), Ejected, traffic.Counts{Requests: 300, Errors: 2, ConnectFailures: 1}},
			{netip.MustParseAddrPort("[2001:db8::1]:65535"), InUse, traffic.Counts{Latency: traffic.Histogram{0: 1, 15: 1 << 31}}},
		},
		Routes: []Route{{"api/users", traffic.Counts{Requests: 1}}},
	}, {}},
	Failures: []Failure{{Place{"http", "api/users", "api"}, traffic.Timeout, 4, []traffic.Sample{
		{Method: "GET", Host: "a.test", Path: "/x", Status: 504, Instance: "10.0.0.1:80", Peer: "web", Detail: "response_timeout"},
	}}},
}

func TestAReportArrivesWholeOrNotAtAll(t *testing.T) {
	encoded := string(sample.Encode())
	var got Report
	for length := range len(encoded) {
		if got.Decode(encoded[:length]) == nil {
			t.Fatalf("its first %d bytes pass", length)
		}
	}
	// A later release may append to it.
	if err := got.Decode(encoded + "more"); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(sample, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.AddrPort{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAReportOverALimitIsRefused(t *testing.T) {
	for name, large := range map[string]Report{
		"hosts and routes": {Clusters: []Cluster{{Hosts: make([]Host, MaxItems)}, {Routes: make([]Route, 1)}}},
		"failures":         {Failures: make([]Failure, MaxFailures+1)},
		"samples":          {Failures: []Failure{{Samples: make([]traffic.Sample, traffic.MaxSamples+1)}}},
		"verdict":          {Clusters: []Cluster{{Hosts: []Host{{Verdict: CheckTimesOut + 1}}}}},
	} {
		if new(Report).Decode(string(large.Encode())) == nil {
			t.Errorf("%s: it passes", name)
		}
	}
}

func TestAServerThatKnowsNoReportsSeesARequestOfAnotherType(t *testing.T) {
	sotw, delta := &discoveryv3.DiscoveryRequest{}, &discoveryv3.DeltaDiscoveryRequest{}
	for request, isDelta := range map[proto.Message]bool{sotw: false, delta: true} {
		if err := proto.Unmarshal(AsRequest(sample.Encode(), isDelta), request); err != nil {
			t.Fatal(err)
		}
	}
	if sotw.GetTypeUrl() != typeURL || delta.GetTypeUrl() != typeURL {
		t.Errorf("the types are %q and %q", sotw.GetTypeUrl(), delta.GetTypeUrl())
	}
}

func TestRedaction(t *testing.T) {
	for path, want := range map[string]string{
		"/users/42?token=a":    "/users/42",
		"/a#b":                 "/a",
		"/cart;jsessionid=a/b": "/cart",
		"/reset/0b6c1f2e-8a4d-4c57-9e3b-5d7a1c9f2e48/x": "/reset/.../x",
		"/hooks/XqLmZpRtWvYsKjHgFdAb":                   "/hooks/...",
		"/users/ann@example.com":                        "/users/...",
		"/go/a%3Ftoken%3Db":                             "/go/...",
		"/grpc.health.v1.Health/Check":                  "/grpc.health.v1.Health/Check",
		"/shop.Orders/ListRecentOrders":                 "/shop.Orders/ListRecentOrders",
		"/\x1b[2J\xff":                                  "/*[2J*",
		strings.Repeat("/a", 50_000):                    strings.Repeat("/a", 98) + "/...",
	} {
		got := Redacted(traffic.Sample{Host: "ann:secret@a.test", Path: path})
		if got.Path != want || got.Host != "a.test" {
			t.Errorf("%.60q becomes %s%s, not %s", path, got.Host, got.Path, want)
		}
		// The server does it again.
		if again := Redacted(got); again != got {
			t.Errorf("%+v becomes %+v", got, again)
		}
	}
}

// The end-to-end tests provoke the common causes in a real Envoy. These are the rest.
func TestCausesOfRequests(t *testing.T) {
	const reset = "upstream_reset_before_response_started"
	for name, c := range map[string]struct {
		status        uint32
		grpc, details string
		flags         *datav3.ResponseFlags
		want          traffic.Cause
		isError       bool
	}{
		"a client that gave up":  {0, "", "downstream_remote_disconnect", &datav3.ResponseFlags{DownstreamConnectionTermination: true}, "", false},
		"an instance's own 403":  {403, "", ViaUpstream, nil, "", false},
		"a redirect":             {301, "", "direct_response", nil, "", false},
		"gRPC's not found":       {200, "5", ViaUpstream, nil, "", false},
		"gRPC's unavailable":     {200, "14", ViaUpstream, nil, traffic.UpstreamError, true},
		"gRPC denied by a rule":  {200, "7", "rbac_access_denied_matched_policy[none]", nil, traffic.Denied, false},
		"a response that is cut": {200, "", "upstream_reset_after_response_started", &datav3.ResponseFlags{UpstreamConnectionTermination: true}, traffic.Reset, true},
		"a connect timeout":      {503, "", reset + "{connection_timeout}", &datav3.ResponseFlags{UpstreamConnectionFailure: true}, traffic.ConnectFailed, true},
		"an instance's TLS":      {503, "", reset + "{TLS_error:|1}", &datav3.ResponseFlags{UpstreamConnectionFailure: true}, traffic.UpstreamTLS, true},
		"a circuit breaker":      {503, "", reset + "{overflow}", &datav3.ResponseFlags{UpstreamOverflow: true}, traffic.Overloaded, true},
		"a rate limit":           {429, "", "local_rate_limited", nil, traffic.RateLimited, false},
		"no token":               {401, "", "jwt_authn_access_denied{Jwt_is_missing}", nil, traffic.Unauthenticated, false},
		"no keys for tokens":     {401, "", "jwt_authn_access_denied{Jwks_remote_fetch_is_failed}", nil, traffic.AuthUnavailable, false},
		"a large body":           {413, "", "request_payload_too_large", nil, traffic.BadRequest, false},
	} {
		got := httpEntry(&datav3.HTTPAccessLogEntry{
			CommonProperties: &datav3.AccessLogCommon{ResponseFlags: c.flags},
			Request:          &datav3.HTTPRequestProperties{RequestMethod: corev3.RequestMethod_POST},
			Response: &datav3.HTTPResponseProperties{
				ResponseCode: wrapperspb.UInt32(c.status), ResponseCodeDetails: c.details, ResponseTrailers: map[string]string{GRPCStatusHeader: c.grpc},
			},
		})
		if got.Cause != c.want || (got.Counts.Errors == 1) != c.isError {
			t.Errorf("%s: the cause is %q, with %d errors", name, got.Cause, got.Counts.Errors)
		}
	}
}

func TestATallyStaysWithinTheLimitsOfAReport(t *testing.T) {
	var tally Tally
	for i := range 2 * MaxItems {
		address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 80)
		tally.AddHost("api", Host{Address: address})
		tally.AddFailure(&Entry{Place: Place{Route: address.String()}, Cause: traffic.Timeout}, 1)
		tally.AddFailure(&Entry{Place: Place{Route: "10.0.0.0:80"}, Cause: traffic.Timeout, Sample: traffic.Sample{Status: i % 1000}}, 1)
	}
	var got Report
	full := tally.Report()
	if err := got.Decode(string(full.Encode())); err != nil {
		t.Fatal(err)
	}
	if first := got.Failures[0]; first.Count != 2*MaxItems+1 || len(first.Samples) != traffic.MaxSamples || first.Samples[0].Status != 999 {
		t.Errorf("the first failure is %+v", first)
	}
}
