package config

import (
	"fmt"
	"path"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/yamlfile"
)

// Gateway has the keys of one fleet. One that --gateway defines has no position, and the flags of
// these fields apply only to such fleets.
type Gateway struct {
	yamlfile.Position
	Name       string        `yaml:"name"`
	Default    bool          `yaml:"default"`
	Namespaces []string      `yaml:"namespaces"`
	Hosts      []HostBinding `yaml:"hosts" null:"refused"`
	Listeners  []Listener    `yaml:"listeners"`

	Credentials Credentials `yaml:"credentials"`

	Dialects        []fleet.Dialect   `yaml:"dialects" flag:"dialect" for:"rules" help:"such a fleet also reads these tools' tags: a list of <traefik|fabio|marathon-lb|haproxy-consul>"`
	Domain          Domain            `yaml:"domain" flag:"domain" for:"rules" help:"such a fleet's default hosts end in <DOMAIN>"`
	ExposeByDefault bool              `yaml:"expose_by_default" flag:"expose-by-default" for:"rules" help:"such a fleet's dialects also give routes to services that do not ask for one"`
	TCPPorts        []fleet.PortRange `yaml:"tcp_ports" flag:"tcp-ports,none" for:"rules" help:"ports that tags may open on such a fleet: a list of <PORT> and FIRST-LAST, or none (default 1024-65535)"`

	Traefik    fleet.TraefikOptions    `yaml:"traefik"`
	Fabio      fleet.FabioOptions      `yaml:"fabio"`
	MarathonLB fleet.MarathonLBOptions `yaml:"marathon_lb"`

	Routes      []Route       `yaml:"routes"`
	Middlewares []Middleware  `yaml:"middlewares"`
	UsersFiles  []FilePattern `yaml:"users_files" path:"no"`

	Certificates   []Certificate   `yaml:"certificates"`
	ACME           []Resolver      `yaml:"acme"`
	TLSOptions     []TLSOptions    `yaml:"tls_options"`
	UpstreamCAFile string          `yaml:"upstream_ca_file" path:"yes"`
	MeshName       string          `yaml:"mesh_name"`
	AccessLog      fleet.AccessLog `yaml:"access_log"`
	Tracing        Tracing         `yaml:"tracing"`
	Patches        []Patch         `yaml:"patches"`

	// Implied marks a fleet that Muster made up, so that tags can be checked before the operator has defined one.
	Implied bool
}

// HostBinding reserves some hosts of a fleet for the services of some namespaces.
type HostBinding struct {
	yamlfile.Position
	Names      []HostPattern `yaml:"names"`
	Namespaces []string      `yaml:"namespaces"`
}

// HostPattern is a host in lower case, or "*." and a domain, or "*".
type HostPattern string

// UnmarshalText reads a pattern.
func (h *HostPattern) UnmarshalText(text []byte) error {
	pattern := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(text))), ".")
	if pattern != routing.AnyHost && (strings.Contains(pattern, ":") || routing.ValidateHost(strings.TrimPrefix(pattern, "*.")) != nil) {
		return fmt.Errorf("%.80q is not a host: want one ASCII name such as shop.example.com or *.example.com, "+
			"with no scheme, port or path", text)
	}
	*h = HostPattern(pattern)
	return nil
}

// Certificate names the files of a chain and its key, or a folder of them.
type Certificate struct {
	yamlfile.Position
	CertFile string `yaml:"cert_file" path:"yes"`
	KeyFile  string `yaml:"key_file" path:"yes"`
	Folder   string `yaml:"folder" path:"yes"`
}

// Tracing configures where a fleet sends its spans.
type Tracing struct {
	yamlfile.Position
	Collector     Collector `yaml:"collector"`
	ServiceName   string    `yaml:"service_name"`
	SamplePercent *float64  `yaml:"sample_percent"`
}

// Patch is a JSON merge patch for one listener, connection manager, cluster or route that Muster makes.
type Patch struct {
	yamlfile.Position
	Listener string        `yaml:"listener"`
	HTTP     string        `yaml:"http"`
	Cluster  string        `yaml:"cluster"`
	Route    string        `yaml:"route"`
	Merge    yamlfile.JSON `yaml:"merge"`
}

// FilePattern is a path, or a pattern of [filepath.Match].
type FilePattern string

// UnmarshalText reads a pattern.
func (p *FilePattern) UnmarshalText(text []byte) error {
	if _, err := path.Match(string(text), ""); err != nil || len(text) == 0 {
		return fmt.Errorf("%q is neither a path nor a pattern such as /etc/muster/users/*", text)
	}
	*p = FilePattern(text)
	return nil
}

// Domain is a host name in lower case, with no dot at either end.
type Domain string

// UnmarshalText reads a domain.
func (d *Domain) UnmarshalText(text []byte) error {
	domain := strings.ToLower(strings.Trim(string(text), "."))
	if len(text) > 0 && routing.ValidateHost(domain) != nil {
		return fmt.Errorf("%q is not a domain, such as example.com", text)
	}
	*d = Domain(domain)
	return nil
}

// Collector is the gRPC address of an OpenTelemetry collector.
type Collector catalog.Address

// UnmarshalText reads HOST:PORT.
func (c *Collector) UnmarshalText(text []byte) error {
	address, err := netaddr.Parse(string(text))
	if err != nil || address.Port == 0 || routing.ValidateHost(address.Host) != nil {
		return fmt.Errorf("%q is not a collector's address: want HOST:PORT, such as otel.internal:4317", text)
	}
	*c = Collector{Host: address.Host, Port: address.Port}
	return nil
}
