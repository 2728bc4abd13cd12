package bootstrap

import (
	"cmp"
	"strings"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/model/traffic"
)

// WithoutRecord returns a bootstrap that does not say how its Envoy is launched, and so suits any node. A relay beside that
// Envoy tells the servers instead, by [Node].
func WithoutRecord(options Options) ([]byte, error) {
	options.Relayed = true
	config, err := baseConfig(options)
	if err != nil {
		return nil, err
	}
	return envoyconf.JSON(config)
}

// Node returns the node of the bootstrap that [New] writes, with the proxy's identity, locality and launch record.
func Node(options Options) (*corev3.Node, error) {
	options.AllowRawJSON = false
	plan, err := New(options)
	if err != nil {
		return nil, err
	}
	var config bootstrapv3.Bootstrap
	if err := protojson.Unmarshal(plan.Bootstrap, &config); err != nil {
		return nil, err
	}
	// Only the bootstrap that Envoy has in fact can say whether it has the cluster for reports.
	nodeid.SetReportLevel(config.GetNode(), traffic.None)
	return config.GetNode(), nil
}

// VersionOrDefault returns an Envoy version, or for "" the one that Muster is tested with.
func VersionOrDefault(version string) string { return cmp.Or(version, pinnedEnvoyVersion) }

// DefaultImage returns Envoy's own image of a version.
func DefaultImage(version string) string {
	return strings.ReplaceAll(defaultImage, versionPlaceholder, version)
}
