package translate

import (
	"cmp"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/routing"
)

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
	case c.IsFixed() || c.Target.Proxyless:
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
	base := cmp.Or(check.BaseEjectionTime, meshEjection)
	detection.BaseEjectionTime, detection.MaxEjectionTime = durationpb.New(base), durationpb.New(max(base, maxEjection))
	detection.MaxEjectionTimeJitter = durationpb.New(min(base, baseEjection))
	detection.Interval = durationpb.New(cmp.Or(check.Interval, sweepInterval))
	if check.MaxEjectionPercent != 0 {
		detection.MaxEjectionPercent = wrapperspb.UInt32(check.MaxEjectionPercent)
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
