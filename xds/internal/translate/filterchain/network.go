package filterchain

import (
	"errors"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/translate"
)

// NetworkFilters collects the filters of one chain, and their errors.
type NetworkFilters struct {
	Filters []*listenerv3.Filter
	Err     error
}

func (n *NetworkFilters) Add(name string, config envoyconf.Message) {
	packed, err := envoyconf.Pack(config)
	n.Err = errors.Join(n.Err, err)
	n.Filters = append(n.Filters, &listenerv3.Filter{Name: "envoy.filters.network." + name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: packed}})
}

func RetryingTCPProxy(listener, cluster string) *tcpproxyv3.TcpProxy {
	return &tcpproxyv3.TcpProxy{
		StatPrefix:         StatPrefix(listener),
		ClusterSpecifier:   &tcpproxyv3.TcpProxy_Cluster{Cluster: cluster},
		MaxConnectAttempts: wrapperspb.UInt32(1 + translate.ConnectRetries),
		// The pause gives the ejection of a dead instance time to take effect.
		BackoffOptions: &corev3.BackoffStrategy{BaseInterval: durationpb.New(25 * time.Millisecond), MaxInterval: durationpb.New(250 * time.Millisecond)},
	}
}

var statSeparators = strings.NewReplacer(".", "_", ":", "_", "[", "", "]", "")

func StatPrefix(listener string) string { return statSeparators.Replace(listener) }
