package sidecar

import (
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// StandInProblem says that the sidecars of a service reject the cluster of a target.
func StandInProblem(sidecarsOf catalog.ServiceName, target translate.Target, message nack.Message) catalog.Problem {
	return problem.Error(problem.Service(target.Service), "xds",
		fmt.Sprintf("its cluster %s is quarantined, as the sidecars of %s reject it: %s", target.Name(), sidecarsOf, message.Quote()),
		"correct its registration, or their upstream; until then they are served its last accepted form")
}

// MayStandIn reports whether an earlier form of a cluster protects its connections as the wanted one does.
func MayStandIn(earlier, wanted *resource.Resource) bool {
	var a, b clusterv3.Cluster
	return proto.Unmarshal(earlier.Body, &a) == nil && proto.Unmarshal(wanted.Body, &b) == nil &&
		proto.Equal(a.GetTransportSocket(), b.GetTransportSocket())
}
