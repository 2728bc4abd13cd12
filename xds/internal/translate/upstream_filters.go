package translate

import (
	_ "embed"
	"fmt"

	codecv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/upstream_codec/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

var (
	//go:embed header_timeout.lua
	headerTimeoutScript string
	//go:embed copies.lua
	copiesScript string
)

// upstreamFilters returns the HTTP filters that each attempt to reach the cluster passes, or nil if it needs none.
func (c Cluster) upstreamFilters() (filters []*hcmv3.HttpFilter) {
	if c.HeaderTimeout != 0 {
		settings := fmt.Sprintf("local timeout_ms = %d\n", c.HeaderTimeout.Milliseconds())
		filters = append(filters, envoyconf.Enabled("header_timeout", envoyconf.Script(settings+headerTimeoutScript)))
	}
	if c.Copies != (routing.Copies{}) {
		settings := fmt.Sprintf("local without_body, max_body = %t, %d\n", c.Copies.WithoutBody, c.Copies.MaxBody)
		filters = append(filters, envoyconf.Enabled("copies", envoyconf.Script(settings+copiesScript)))
	}
	if len(filters) == 0 {
		return nil
	}
	return append(filters, envoyconf.Enabled("envoy.filters.http.upstream_codec", &codecv3.UpstreamCodec{}))
}
