package translate

import (
	"cmp"
	"encoding/hex"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// This file has the two ways in which a cluster finds its dead instances: outlier detection, and active health checks.

// The default settings of ejection.
const (
	// failedConnects is how many in a row eject an instance. Envoy counts a reset too, but a connect that
	// succeeds starts the count anew, so 2 spares an instance that only closed a pooled connection.
	failedConnects = 2
	sweepInterval  = time.Second
	baseEjection   = 10 * time.Second
	maxEjection    = time.Minute

	// These are Consul's, for the answers of an instance in the mesh.
	meshErrors   = 5
	meshEjection = 30 * time.Second
)

// outlierDetection returns when an instance is ejected. It is nil where there is no other to turn to.
func (c Cluster) outlierDetection() *clusterv3.OutlierDetection {
	switch {
	case c.hasChosenEjection():
		return chosenEjection(c.Ejection)
	case c.IsFixed() && c.Servers == "" || c.Target.Proxyless:
		return nil
	}
	detection := &clusterv3.OutlierDetection{
		SplitExternalLocalOriginErrors:  true,
		ConsecutiveLocalOriginFailure:   wrapperspb.UInt32(failedConnects),
		EnforcingConsecutive_5Xx:        enforcedIf(false),
		EnforcingSuccessRate:            enforcedIf(false),
		EnforcingLocalOriginSuccessRate: enforcedIf(false),
		Interval:                        durationpb.New(sweepInterval),
		BaseEjectionTime:                durationpb.New(baseEjection),
		MaxEjectionTime:                 durationpb.New(maxEjection),
		// Instances that died together then return one by one, and no request meets them all.
		MaxEjectionTimeJitter: durationpb.New(baseEjection),
		MaxEjectionPercent:    wrapperspb.UInt32(100),
	}
	if c.Check.Type != "" {
		// There is no panic routing beside checks, so some instances are always left.
		detection.MaxEjectionPercent = wrapperspb.UInt32(100 - c.leastHealthyPercent())
	}
	if c.ejectsOnErrors() {
		c.countErrors(detection)
	}
	if c.PassiveHealthCheck != (catalog.PassiveHealthCheck{}) {
		c.countFailedConnects(detection)
	}
	return detection
}

func (c Cluster) hasChosenEjection() bool { return c.Ejection.Consecutive+c.Ejection.Percent > 0 }

// ejectsOnErrors reports whether 5xx answers eject an instance. They do in the mesh, where a dead application shows as its
// sidecar's 503.
func (c Cluster) ejectsOnErrors() bool { return c.ToSidecars && !c.TCP }

// countErrors adds ejection for 5xx answers, with Consul's defaults.
func (c Cluster) countErrors(detection *clusterv3.OutlierDetection) {
	check := c.PassiveHealthCheck
	detection.Consecutive_5Xx = wrapperspb.UInt32(cmp.Or(check.MaxFailures, meshErrors))
	if !check.NeverEnforced {
		detection.EnforcingConsecutive_5Xx = wrapperspb.UInt32(cmp.Or(check.EnforcingPercent, 100))
	}
	c.setEjectionPeriods(detection)
}

// setEjectionPeriods sets for how long instances are ejected, and how many may be, with Consul's defaults.
func (c Cluster) setEjectionPeriods(detection *clusterv3.OutlierDetection) {
	check := c.PassiveHealthCheck
	base := cmp.Or(check.BaseEjectionTime, meshEjection)
	detection.BaseEjectionTime, detection.MaxEjectionTime = durationpb.New(base), durationpb.New(max(base, maxEjection))
	detection.MaxEjectionTimeJitter = durationpb.New(min(base, baseEjection))
	detection.Interval = durationpb.New(cmp.Or(check.Interval, sweepInterval))
	if check.MaxEjectionPercent != 0 {
		detection.MaxEjectionPercent = wrapperspb.UInt32(check.MaxEjectionPercent)
	}
}

// countFailedConnects applies a passive health check to the failures to connect, which are all that a TCP service has. Where
// errors count too, an instance that cannot be reached still goes after two, unless none is ever to go.
func (c Cluster) countFailedConnects(detection *clusterv3.OutlierDetection) {
	check := c.PassiveHealthCheck
	if !c.ejectsOnErrors() {
		c.setEjectionPeriods(detection)
		detection.ConsecutiveLocalOriginFailure = wrapperspb.UInt32(cmp.Or(check.MaxFailures, failedConnects))
		detection.EnforcingConsecutiveLocalOriginFailure = wrapperspb.UInt32(cmp.Or(check.EnforcingPercent, 100))
	}
	if check.NeverEnforced {
		detection.EnforcingConsecutiveLocalOriginFailure = enforcedIf(false)
	}
}

// leastHealthyPercent returns how few of the instances ejection may leave to take all traffic. Errors often have a cause that all
// instances share, so they leave half.
func (c Cluster) leastHealthyPercent() uint32 {
	if c.ejectsOnErrors() {
		return 50
	}
	return 1
}

// panicThreshold returns the healthy share below which Envoy tries the ejected instances too, as one may have come back. It is 0
// beside checks, since Envoy would also turn to instances that fail those.
func (c Cluster) panicThreshold() *typev3.Percent {
	switch {
	case c.Check.Type != "" || c.Target.Proxyless:
		return &typev3.Percent{}
	case c.hasChosenEjection() || c.PassiveHealthCheck.MaxEjectionPercent != 0:
		return &typev3.Percent{Value: 1}
	}
	return &typev3.Percent{Value: float64(c.leastHealthyPercent())}
}

// enforcedIf returns the percentage of one kind of ejection that takes effect: all or none.
func enforcedIf(condition bool) *wrapperspb.UInt32Value {
	if condition {
		return wrapperspb.UInt32(100)
	}
	return wrapperspb.UInt32(0)
}

// chosenEjection returns the outlier detection that a route's tags ask for.
func chosenEjection(ejection routing.Ejection) *clusterv3.OutlierDetection {
	period := cmp.Or(ejection.For, 30*time.Second)
	detection := &clusterv3.OutlierDetection{
		SplitExternalLocalOriginErrors:         ejection.NetworkOnly,
		EnforcingConsecutive_5Xx:               enforcedIf(ejection.Consecutive > 0 && !ejection.NetworkOnly),
		EnforcingConsecutiveLocalOriginFailure: enforcedIf(true),
		EnforcingSuccessRate:                   enforcedIf(false),
		EnforcingLocalOriginSuccessRate:        enforcedIf(false),
		Interval:                               durationpb.New(min(period, 10*time.Second)),
		BaseEjectionTime:                       durationpb.New(period),
		MaxEjectionTime:                        durationpb.New(period),
		// Envoy then always leaves one instance.
		MaxEjectionPercent: wrapperspb.UInt32(99),
	}
	if ejection.Consecutive > 0 {
		detection.Consecutive_5Xx = wrapperspb.UInt32(ejection.Consecutive)
		detection.ConsecutiveLocalOriginFailure = detection.GetConsecutive_5Xx()
	}
	if ejection.Percent > 0 {
		detection.FailurePercentageThreshold = wrapperspb.UInt32(ejection.Percent)
		detection.FailurePercentageMinimumHosts, detection.FailurePercentageRequestVolume = wrapperspb.UInt32(1), wrapperspb.UInt32(10)
		detection.EnforcingFailurePercentage = enforcedIf(!ejection.NetworkOnly)
		detection.EnforcingFailurePercentageLocalOrigin = enforcedIf(true)
	}
	return detection
}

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
	http2 := isHTTP2(c.Protocol) || c.Target.HTTP1 && !c.TLS.OffersHTTP2 && check.Type != routing.GRPCCheck
	switch {
	case check.Type == routing.TCPCheck:
		result.HealthChecker = &corev3.HealthCheck_TcpHealthCheck_{TcpHealthCheck: tcpCheck(check)}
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
	if check.UnhealthyInterval != 0 {
		// A longer interval must not delay the second failure, which takes the instance out.
		sooner := durationpb.New(min(check.Interval, check.UnhealthyInterval))
		result.UnhealthyInterval, result.UnhealthyEdgeInterval = durationpb.New(check.UnhealthyInterval), sooner
		result.NoTrafficInterval, result.NoTrafficHealthyInterval = sooner, result.GetInterval()
	}
	// Envoy 1.37 makes and fails the first check before a cluster's secrets have come. It then takes no update of any cluster
	// until the second.
	const longestWait = 5 * time.Second
	if len(c.secrets()) > 0 && result.GetNoTrafficInterval().AsDuration() > longestWait {
		result.NoTrafficInterval, result.NoTrafficHealthyInterval = durationpb.New(longestWait), result.GetInterval()
	}
	cluster.HealthChecks = []*corev3.HealthCheck{result}
	c.setCheckSocket(cluster)
	// Envoy would otherwise go on using an instance that has left, for as long as it passes.
	cluster.IgnoreHealthOnHostRemoval = true
}

// payload returns some bytes of a check's exchange. It is in hexadecimal, since a TCP check does not send the binary form (Envoy 1.40).
func payload(data string) *corev3.HealthCheck_Payload {
	return &corev3.HealthCheck_Payload{Payload: &corev3.HealthCheck_Payload_Text{Text: hex.EncodeToString([]byte(data))}}
}

// tcpCheck returns the exchange of a TCP check. With none, it only connects.
func tcpCheck(check routing.Check) *corev3.HealthCheck_TcpHealthCheck {
	exchange := &corev3.HealthCheck_TcpHealthCheck{}
	if check.Send != "" {
		exchange.Send = payload(check.Send)
	}
	if check.Expect != "" {
		exchange.Receive = []*corev3.HealthCheck_Payload{payload(check.Expect)}
	}
	return exchange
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
	const emptyRequest, statusServing = "\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x02\x08\x01"
	return &corev3.HealthCheck_HttpHealthCheck{
		Method:          corev3.RequestMethod_POST,
		Path:            "/grpc.health.v1.Health/Check",
		CodecClientType: typev3.CodecClientType_HTTP2,
		RequestHeadersToAdd: []*corev3.HeaderValueOption{
			envoyconf.Appending("content-type", "application/grpc"), envoyconf.Appending("te", "trailers"),
		},
		Send:    payload(emptyRequest),
		Receive: []*corev3.HealthCheck_Payload{payload(statusServing)},
	}
}
