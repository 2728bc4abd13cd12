package bootstrap

import (
	"time"

	overloadv3 "github.com/envoyproxy/go-control-plane/envoy/config/overload/v3"
	connectionsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/downstream_connections/v3"
	heapv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/fixed_heap/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/capacity"
)

const (
	connectionsMonitor = "envoy.resource_monitors.global_downstream_max_connections"
	// heapMonitor is used in place of Envoy's monitor of the cgroup, which counts the page cache,
	// and keeps Envoy from starting where it finds no cgroup.
	heapMonitor = "envoy.resource_monitors.fixed_heap"
)

// overloadManager is the last resort of the whole proxy, for what no service's own limits stop. As
// the heap fills, it first drops what costs the fewest requests.
func overloadManager(c capacity.Capacity) *overloadv3.OverloadManager {
	manager := &overloadv3.OverloadManager{ResourceMonitors: []*overloadv3.ResourceMonitor{
		monitor(connectionsMonitor, &connectionsv3.DownstreamConnectionsConfig{MaxActiveDownstreamConnections: int64(c.Connections())}),
	}}
	if c.Memory == 0 {
		return manager
	}
	manager.ResourceMonitors = append(manager.ResourceMonitors, monitor(heapMonitor, &heapv3.FixedHeapConfig{MaxHeapSizeBytes: c.Heap()}))
	// A fast client fills a small heap in much less than Envoy's own second.
	manager.RefreshInterval = durationpb.New(50 * time.Millisecond)
	// Only HTTP/2 streams that hold 256 KiB or more can be reset.
	manager.BufferFactoryConfig = &overloadv3.BufferFactoryConfig{MinimumAccountToTrackPowerOfTwo: 18}
	closeIdle := &overloadv3.ScaleTimersOverloadActionConfig{TimerScaleFactors: []*overloadv3.ScaleTimersOverloadActionConfig_ScaleTimer{{
		Timer:          overloadv3.ScaleTimersOverloadActionConfig_HTTP_DOWNSTREAM_CONNECTION_IDLE,
		OverloadAdjust: &overloadv3.ScaleTimersOverloadActionConfig_ScaleTimer_MinTimeout{MinTimeout: durationpb.New(2 * time.Second)},
	}}}
	manager.Actions = []*overloadv3.OverloadAction{
		{Name: "envoy.overload_actions.shrink_heap", Triggers: heapAbove(0.7)},
		{Name: "envoy.overload_actions.reset_high_memory_stream", Triggers: heapBetween(0.7, 0.85)},
		{Name: "envoy.overload_actions.reduce_timeouts", Triggers: heapBetween(0.7, 0.85), TypedConfig: envoyconf.MustPack(closeIdle)},
		{Name: "envoy.overload_actions.stop_accepting_requests", Triggers: heapAbove(0.9)},
	}
	manager.LoadshedPoints = []*overloadv3.LoadShedPoint{
		{Name: "envoy.load_shed_points.tcp_listener_accept", Triggers: heapAbove(0.95)},
		// These two stop headers that are still arriving, which are no request yet.
		{Name: "envoy.load_shed_points.http1_server_abort_dispatch", Triggers: heapAbove(0.95)},
		{Name: "envoy.load_shed_points.http2_server_go_away_and_close_on_dispatch", Triggers: heapAbove(0.99)},
	}
	return manager
}

func monitor(name string, config envoyconf.Message) *overloadv3.ResourceMonitor {
	typed := &overloadv3.ResourceMonitor_TypedConfig{TypedConfig: envoyconf.MustPack(config)}
	return &overloadv3.ResourceMonitor{Name: name, ConfigType: typed}
}

func heapAbove(share float64) []*overloadv3.Trigger {
	return []*overloadv3.Trigger{{Name: heapMonitor, TriggerOneof: &overloadv3.Trigger_Threshold{
		Threshold: &overloadv3.ThresholdTrigger{Value: share},
	}}}
}

func heapBetween(from, to float64) []*overloadv3.Trigger {
	return []*overloadv3.Trigger{{Name: heapMonitor, TriggerOneof: &overloadv3.Trigger_Scaled{
		Scaled: &overloadv3.ScaledTrigger{ScalingThreshold: from, SaturationThreshold: to},
	}}}
}
