package gateway

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/xds/internal/resource"
)

// portPrefix comes before the port in the name of a listener that a route opened, whatever is spoken
// there, so that Envoy keeps the socket.
const portPrefix = "tcp:"

// InUsePrefix comes before the name of such a listener in that of its [InUseMarker].
const InUsePrefix = "in-use:"

// checkPort says why tags may not open a port, if they may not.
func (p *planner) checkPort(port uint16) error {
	switch {
	case !p.fleet.OffersPort(port):
		return errors.New("that is not among its tcp_ports")
	case p.fleet.NamesPort(port):
		return nil
	}
	user := p.fleet.UserOfPort(port)
	for _, other := range p.Fleets() {
		if user == "" && slices.ContainsFunc(other.Listeners, func(l fleet.Listener) bool { return l.Address.Port() == port }) {
			user = "gateway " + other.Name
		}
	}
	if user != "" {
		return fmt.Errorf("that is a port of %s, which its tcp_ports would have to list by itself", user)
	}
	return nil
}

func portOfListener(name string) (uint16, bool) {
	text, found := strings.CutPrefix(name, portPrefix)
	port, err := strconv.ParseUint(text, 10, 16)
	return uint16(port), found && err == nil && text[0] != '0'
}

// IsPortListener reports whether a name is that of a listener which a route opened.
func IsPortListener(name string) bool {
	_, is := portOfListener(name)
	return is
}

// InUseMarker is a listener that binds nothing. An Envoy holds it as a note that the port of the named one was in use.
func InUseMarker(listener string) (*resource.Resource, error) {
	port, _ := portOfListener(listener)
	return resource.Encode(InUsePrefix+listener, &listenerv3.Listener{
		Name:         InUsePrefix + listener,
		Address:      envoyconf.IPAddress(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127}), port)),
		BindToPort:   wrapperspb.Bool(false),
		FilterChains: []*listenerv3.FilterChain{{}},
	}, resource.Needs{})
}
