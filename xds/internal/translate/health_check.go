package translate

import (
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// setHealthCheck gives a cluster its active check.
func (c Cluster) setHealthCheck(cluster *clusterv3.Cluster) {
	check := c.Check
	result := &corev3.HealthCheck{
		Interval: durationpb.New(check.Interval),
		// Left unset, a cluster that has had no traffic yet would be checked once a minute.
		NoTrafficInterval: durationpb.New(check.Interval),
		// Proxies get the same endpoints at the same moment, and would then check in step for ever.
		IntervalJitterPercent: 10,
		Timeout:               durationpb.New(check.Timeout),
		UnhealthyThreshold:    wrapperspb.UInt32(2),
		HealthyThreshold:      wrapperspb.UInt32(1),
		// A connection that was made earlier does not show that new ones are accepted.
		ReuseConnection: wrapperspb.Bool(false),
	}
	// The instances of a cluster for upgrades may answer checks only over HTTP/2.
	http2 := isHTTP2(c.Protocol) || c.Target.HTTP1 && check.Type != routing.GRPCCheck
	switch {
	case check.Type == routing.TCPCheck:
		result.HealthChecker = &corev3.HealthCheck_TcpHealthCheck_{TcpHealthCheck: &corev3.HealthCheck_TcpHealthCheck{}}
	case check.Type == routing.GRPCCheck && http2:
		result.HealthChecker = &corev3.HealthCheck_GrpcHealthCheck_{GrpcHealthCheck: &corev3.HealthCheck_GrpcHealthCheck{}}
	case check.Type == routing.GRPCCheck:
		result.HealthChecker = &corev3.HealthCheck_HttpHealthCheck_{HttpHealthCheck: grpcOverHTTP()}
	default:
		request := httpCheck(check)
		if http2 && !check.Elsewhere {
			request.CodecClientType = typev3.CodecClientType_HTTP2
		}
		result.HealthChecker = &corev3.HealthCheck_HttpHealthCheck_{HttpHealthCheck: request}
	}
	// Envoy 1.37 makes and fails the first check before a cluster's secrets have come. It then takes no update of any cluster
	// until the second.
	const longestWait = 5 * time.Second
	if len(c.secrets()) > 0 && check.Interval > longestWait {
		result.NoTrafficInterval, result.NoTrafficHealthyInterval = durationpb.New(longestWait), result.GetInterval()
	}
	cluster.HealthChecks = []*corev3.HealthCheck{result}
	c.setCheckSocket(cluster)
	// Envoy would otherwise go on using an instance that has left, for as long as it passes.
	cluster.IgnoreHealthOnHostRemoval = true
}

// httpCheck returns the request of an HTTP check, and the statuses that pass it.
func httpCheck(check routing.Check) *corev3.HealthCheck_HttpHealthCheck {
	passing := &typev3.Int64Range{Start: 200, End: 300}
	switch {
	case check.Status != 0:
		passing.Start, passing.End = int64(check.Status), int64(check.Status)+1
	case check.AcceptRedirects:
		passing.End = 400
	}
	request := &corev3.HealthCheck_HttpHealthCheck{
		Path: check.Path, Host: check.Host, Method: corev3.RequestMethod(corev3.RequestMethod_value[check.Method]),
		ExpectedStatuses: []*typev3.Int64Range{passing},
	}
	for name, value := range check.HeaderLines {
		request.RequestHeadersToAdd = append(request.RequestHeadersToAdd, envoyconf.Overwriting(name, envoyconf.Format(routing.Text(value))))
	}
	return request
}

// grpcOverHTTP returns an HTTP check that spells out the call of gRPC's health service. Envoy rejects its own gRPC check on a
// cluster whose traffic is not HTTP/2.
func grpcOverHTTP() *corev3.HealthCheck_HttpHealthCheck {
	const emptyRequest, statusServing = "0000000000", "00000000020801"
	hex := func(text string) *corev3.HealthCheck_Payload {
		return &corev3.HealthCheck_Payload{Payload: &corev3.HealthCheck_Payload_Text{Text: text}}
	}
	return &corev3.HealthCheck_HttpHealthCheck{
		Method:          corev3.RequestMethod_POST,
		Path:            "/grpc.health.v1.Health/Check",
		CodecClientType: typev3.CodecClientType_HTTP2,
		RequestHeadersToAdd: []*corev3.HeaderValueOption{
			{Header: &corev3.HeaderValue{Key: "content-type", Value: "application/grpc"}},
			{Header: &corev3.HeaderValue{Key: "te", Value: "trailers"}},
		},
		Send:    hex(emptyRequest),
		Receive: []*corev3.HealthCheck_Payload{hex(statusServing)},
	}
}
