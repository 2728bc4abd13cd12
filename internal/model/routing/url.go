package routing

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
)

// URL is a server that is in no catalog, and a path on it.
type URL struct {
	// Scheme is http, https, or h2c for HTTP/2 in plain text.
	Scheme string
	// Address has the scheme's port if the URL has none.
	catalog.Address
	// Authority is the host and any port as they are written, for a Host header.
	Authority string
	// Path is percent-encoded, and may be empty. Target is what a request asks for: at least a slash, and any query.
	Path, Target string
}

var defaultPorts = map[string]string{"http": "80", "h2c": "80", "https": "443"}

// ParseURL reads a URL. Its errors quote none of it, since it may hold a secret.
func ParseURL(text string) (URL, error) {
	location, err := url.Parse(text)
	if err != nil || defaultPorts[location.Scheme] == "" || ValidateHost(strings.TrimSuffix(location.Hostname(), ".")) != nil {
		return URL{}, errors.New("want a URL such as http://host:8080/path")
	}
	if location.User != nil {
		return URL{}, errors.New("a URL with a user and a password is not supported")
	}
	port, err := strconv.ParseUint(cmp.Or(location.Port(), defaultPorts[location.Scheme]), 10, 16)
	if err != nil || port == 0 {
		return URL{}, errors.New("its port is not from 1 to 65535")
	}
	return URL{
		Scheme: location.Scheme, Address: catalog.Address{Host: strings.ToLower(location.Hostname()), Port: uint16(port)},
		Authority: location.Host, Path: location.EscapedPath(), Target: location.RequestURI(),
	}, nil
}

// Upstream returns how the URL's server is spoken to. Over TLS, its certificate must be valid for the URL's host.
func (u URL) Upstream() (upstream Upstream) {
	switch u.Scheme {
	case "h2c":
		upstream.Protocol = catalog.HTTP2
	case "https":
		upstream.TLS = UpstreamTLS{Enabled: true, ServerName: strings.TrimSuffix(u.Host, ".")}
	}
	return upstream
}

// Server returns the URL's server, with the weight 1.
func (u URL) Server() Server {
	return Server{Address: u.Address, Authority: u.Authority, TLS: u.Scheme == "https", Weight: 1}
}

// These stand in for a dialect, in the names of the pools that are in no catalog.
const (
	// TagURL is for a URL that a tag gives, and is named by its host and port.
	TagURL = "url"
	// OperatorURL is the same for one that the operator gives.
	OperatorURL = "config"
	// RouteURLs is for those of a route in the configuration file, and is named after the route.
	RouteURLs = "route"
	// TraefikFile is for a service of Traefik's file provider, and is named after that.
	TraefikFile = "file"
	// Egress is for an outside host that sidecars reach, and is named as the configuration file names it.
	Egress = "egress"
)

// Destination returns the destination that leads to the URL's server. Envoy dials the operator's URL as it is written. For
// any other, Muster resolves the host, and proxies get only the addresses that pass its policy.
func (u URL) Destination(byOperator bool) Destination {
	to := Destination{Backend: Name{Dialect: TagURL, Name: u.String()}, Upstream: u.Upstream()}
	if byOperator {
		to.Backend.Dialect, to.Servers = OperatorURL, NewServers(u.Server())
	}
	return to
}

// TagURLAddress returns the address of a destination that is a tag's URL.
func (d Destination) TagURLAddress() (_ catalog.Address, isTagURL bool) {
	host, port, _ := net.SplitHostPort(d.Backend.Name)
	number, err := strconv.ParseUint(port, 10, 16)
	return catalog.Address{Host: host, Port: uint16(number)}, err == nil && d.Backend.Dialect == TagURL
}

// Server is an address that the operator gives. Each gateway resolves its host for itself.
type Server struct {
	catalog.Address
	// Authority is its Host header, for the routes that do not pass on the request's.
	Authority string
	// TLS says that it is spoken to as its [Upstream] says. That one's server name defaults to the server's host.
	TLS    bool
	Weight uint32
	// CheckPort is where it is checked, if not on its own port.
	CheckPort uint16
}

// Servers is a list of servers as text, so that whatever holds one stays comparable. The zero value is no list, which
// differs from an empty one.
type Servers string

// NewServers returns the list of those servers that have a weight.
func NewServers(servers ...Server) Servers {
	var list strings.Builder
	list.WriteString("servers")
	for _, s := range servers {
		if s.Weight > 0 {
			fmt.Fprintf(&list, "\n%q %d %q %t %d %d", s.Host, s.Port, s.Authority, s.TLS, s.Weight, s.CheckPort)
		}
	}
	return Servers(list.String())
}

// List returns the servers in the order in which they were given.
func (list Servers) List() (servers []Server) {
	for _, line := range strings.Split(string(list), "\n")[1:] {
		var s Server
		_, _ = fmt.Sscanf(line, "%q %d %q %t %d %d", &s.Host, &s.Port, &s.Authority, &s.TLS, &s.Weight, &s.CheckPort) // NewServers wrote it.
		servers = append(servers, s)
	}
	return servers
}

// CallsOf lists the pools that some steps call.
func CallsOf(steps []Step) (calls []Call) {
	for _, step := range steps {
		if callOf := KindOf(step).Calls; callOf != nil {
			if call := callOf(step); call != (Call{}) && !slices.Contains(calls, call) {
				calls = append(calls, call)
			}
		}
	}
	return calls
}
