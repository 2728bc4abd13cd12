// Package nodeid is how a proxy's identity travels in Envoy's node message: the bootstrap writes
// it and the server reads it.
package nodeid

import (
	"cmp"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/traffic"
)

const (
	// nodeNameKey is the key that Consul's own bootstrap uses.
	nodeNameKey   = "node_name"
	gatewayKey    = "muster_gateway"
	sidecarForKey = "muster_sidecar_for"
	allocationKey = "muster_allocation"
	launchKey     = "muster_launch"
	reportsKey    = "muster_reports"
)

// Node writes an identity as a node. Envoy insists on an ID and a cluster, whatever the kind of proxy.
func Node(identity catalog.ProxyIdentity, cluster string) *corev3.Node {
	id := cmp.Or(identity.ID, identity.SidecarFor, identity.Gateway, identity.Allocation)
	fields := map[string]*structpb.Value{}
	for key, value := range map[string]string{
		nodeNameKey: identity.Node, gatewayKey: identity.Gateway, sidecarForKey: identity.SidecarFor, allocationKey: identity.Allocation,
	} {
		if value != "" {
			fields[key] = structpb.NewStringValue(value)
		}
	}
	return &corev3.Node{Id: id, Cluster: cmp.Or(cluster, identity.Gateway, id), Metadata: &structpb.Struct{Fields: fields}}
}

// Identity reads what Node wrote. A node with no metadata is the sidecar with that proxy ID.
func Identity(node *corev3.Node) catalog.ProxyIdentity {
	fields := node.GetMetadata().GetFields()
	identity := catalog.ProxyIdentity{
		Node:       fields[nodeNameKey].GetStringValue(),
		Gateway:    fields[gatewayKey].GetStringValue(),
		Allocation: fields[allocationKey].GetStringValue(),
	}
	if identity.Gateway == "" {
		identity.SidecarFor = fields[sidecarForKey].GetStringValue()
	}
	if identity.Gateway == "" && identity.SidecarFor == "" && node.GetId() != identity.Allocation {
		identity.ID = node.GetId()
	}
	return identity
}

// SetLaunchRecord notes in a node from [Node] how the proxy was started. Only package bootstrap knows the record's form.
func SetLaunchRecord(node *corev3.Node, record string) {
	node.Metadata.Fields[launchKey] = structpb.NewStringValue(record)
}

// LaunchRecord reads what SetLaunchRecord wrote. It is empty in another tool's bootstrap.
func LaunchRecord(node *corev3.Node) string {
	return node.GetMetadata().GetFields()[launchKey].GetStringValue()
}

// SetReportLevel notes in a node from [Node] what the proxy's bootstrap is set up to report. [traffic.None] removes the note.
func SetReportLevel(node *corev3.Node, level traffic.Level) {
	node.Metadata.Fields[reportsKey] = structpb.NewStringValue(string(level))
	if level == traffic.None {
		delete(node.GetMetadata().GetFields(), reportsKey)
	}
}

// ReportLevel reads what SetReportLevel wrote. It is [traffic.None] for another tool's bootstrap, and for an earlier release's.
func ReportLevel(node *corev3.Node) traffic.Level {
	switch traffic.Level(node.GetMetadata().GetFields()[reportsKey].GetStringValue()) {
	case traffic.Basic:
		return traffic.Basic
	case traffic.Full:
		return traffic.Full
	default:
		return traffic.None
	}
}
