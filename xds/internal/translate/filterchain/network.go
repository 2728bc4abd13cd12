package filterchain

import (
	"errors"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	filterstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/set_filter_state/v3"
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

// Add appends one of Envoy's network filters, by its short name.
func (n *NetworkFilters) Add(name string, config envoyconf.Message) {
	packed, err := envoyconf.Pack(config)
	n.Err = errors.Join(n.Err, err)
	n.Filters = append(n.Filters, &listenerv3.Filter{
		Name: "envoy.filters.network." + name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: packed},
	})
}

// RetryingTCPProxy returns a TCP proxy that tries further instances when it cannot connect.
func RetryingTCPProxy(listener, cluster string) *tcpproxyv3.TcpProxy {
	return &tcpproxyv3.TcpProxy{
		StatPrefix:         StatPrefix(listener),
		ClusterSpecifier:   &tcpproxyv3.TcpProxy_Cluster{Cluster: cluster},
		MaxConnectAttempts: wrapperspb.UInt32(1 + translate.ConnectRetries),
		// The pause gives the ejection of a dead instance time to take effect.
		BackoffOptions: &corev3.BackoffStrategy{
			BaseInterval: durationpb.New(25 * time.Millisecond), MaxInterval: durationpb.New(250 * time.Millisecond),
		},
	}
}

var statSeparators = strings.NewReplacer(".", "_", ":", "_", "[", "", "]", "")

// StatPrefix returns a listener's name as a prefix of statistics.
func StatPrefix(listener string) string { return statSeparators.Replace(listener) }

// FilterState returns the setting that keeps the value of a format string under a key, as an object of Envoy's named factory.
func FilterState(key, factory, format string) []*filterstatev3.FilterStateValue {
	return []*filterstatev3.FilterStateValue{{
		Key:        &filterstatev3.FilterStateValue_ObjectKey{ObjectKey: key},
		FactoryKey: factory,
		Value: &filterstatev3.FilterStateValue_FormatString{FormatString: &corev3.SubstitutionFormatString{
			Format: &corev3.SubstitutionFormatString_TextFormatSource{TextFormatSource: envoyconf.Inline(format)},
		}},
	}}
}
