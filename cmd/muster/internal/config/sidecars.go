package config

import (
	"cmp"
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// Sidecars are the settings of every sidecar.
type Sidecars struct {
	AccessLog fleet.AccessLog `yaml:"access_log" reload:"live"`
	Egress    []Egress        `yaml:"egress" reload:"live"`
}

// Egress is a host outside the catalogs, and the services whose sidecars may reach it.
type Egress struct {
	yamlfile.Position
	Name       string           `yaml:"name"`
	URL        EgressURL        `yaml:"url"`
	Allow      []string         `yaml:"allow"`
	Protocol   catalog.Protocol `yaml:"protocol"`
	ServerName string           `yaml:"server_name"`
	CAFile     string           `yaml:"ca_file" path:"yes"`
}

// EgressURL is the scheme, the host and the port of an [Egress].
type EgressURL struct {
	url    routing.URL
	isHTTP bool
	isTLS  bool
}

// UnmarshalText reads a URL whose scheme is https, http, tls or tcp.
func (u *EgressURL) UnmarshalText(text []byte) error {
	scheme, rest, _ := strings.Cut(string(text), "://")
	scheme = strings.ToLower(scheme)
	u.isHTTP, u.isTLS = scheme == "https" || scheme == "http", scheme == "https" || scheme == "tls"
	if !u.isHTTP && scheme != "tls" && scheme != "tcp" {
		return errors.New("want https://HOST, http://HOST, tls://HOST:PORT or tcp://HOST:PORT")
	}
	parsedAs := "http"
	if u.isTLS {
		parsedAs = "https"
	}
	var err error
	switch u.url, err = routing.ParseURL(parsedAs + "://" + rest); {
	case err != nil:
		return err
	case u.url.Target != "/":
		return errors.New("it cannot have a path or a query: the application sends those")
	case !u.isHTTP && !endsInPort.MatchString(u.url.Authority):
		return errors.New("a tls or tcp URL needs a port")
	}
	return nil
}

var (
	endsInPort = regexp.MustCompile(`:\d+$`)
	egressName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)
)

// UsesTLS reports whether sidecars speak TLS to the host, and so need authorities to verify it.
func (e Egress) UsesTLS() bool { return e.URL.isTLS }

// Settings checks and converts the keys. The authorities of each egress are left for the caller to read.
func (s Sidecars) Settings() (mesh.Sidecars, error) {
	settings := mesh.Sidecars{AccessLog: s.AccessLog, Egress: map[string]*mesh.Egress{}}
	if s.AccessLog.Path != "" {
		settings.AccessLog.Format = cmp.Or(s.AccessLog.Format, fleet.TextLog)
	}
	for _, given := range s.Egress {
		if settings.Egress[given.Name] != nil {
			return settings, given.Key("name").Errorf("egress %q is defined twice", given.Name)
		}
		if err := given.check(); err != nil {
			return settings, err
		}
		settings.Egress[given.Name] = given.convert()
	}
	return settings, nil
}

func (e Egress) check() error {
	isBadCaller := func(caller string) bool {
		namespace, name, qualified := strings.Cut(caller, "/")
		return namespace == "" || qualified && (name == "" || namespace == mesh.Anyone) || strings.ContainsAny(caller, ", ")
	}
	_, notIP := netip.ParseAddr(e.ServerName)
	switch {
	case !egressName.MatchString(e.Name):
		return e.Key("name").Errorf("an egress needs a name of letters, digits, '_', '.' and '-'")
	case e.URL.url.Host == "":
		return e.Errorf("egress %q needs a url", e.Name)
	case len(e.Allow) == 0:
		return e.Errorf("egress %q needs allow, the list of the services that may call it", e.Name)
	case slices.ContainsFunc(e.Allow, isBadCaller):
		return e.Key("allow").Errorf("want a list of NAME, NAMESPACE/NAME, * or NAMESPACE/*")
	case e.Protocol != "" && e.URL.isHTTP == (e.Protocol == catalog.TCP):
		return e.Key("protocol").Errorf("it contradicts the scheme of the url")
	case !e.URL.isTLS && e.ServerName+e.CAFile != "":
		return e.Key("url").Errorf("server_name and ca_file need the scheme https or tls")
	case e.ServerName != "" && notIP != nil && routing.ValidateHost(e.ServerName) != nil:
		return e.Key("server_name").Errorf("%.80q is not a host name", e.ServerName)
	}
	return nil
}

func (e Egress) convert() *mesh.Egress {
	url := e.URL.url
	egress := &mesh.Egress{Name: e.Name, Address: url.Address, Authority: url.Authority, Protocol: catalog.TCP}
	if e.URL.isHTTP {
		egress.Protocol = cmp.Or(e.Protocol, catalog.HTTP)
	}
	if e.URL.isTLS {
		egress.ServerName = cmp.Or(strings.ToLower(e.ServerName), url.Upstream().TLS.ServerName)
	}
	for _, caller := range e.Allow {
		egress.Allow = append(egress.Allow, catalog.ParseServiceName(caller, catalog.DefaultNamespace))
	}
	return egress
}
