package config

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/choice"
	"github.com/muster/muster/internal/yamlfile"
)

// Resolver has the keys of one way in which a fleet gets certificates by ACME.
type Resolver struct {
	yamlfile.Position
	Name      string `yaml:"name"`
	Directory string `yaml:"directory" path:"no" null:"refused"`
	Email     string `yaml:"email"`
	CAFile    string `yaml:"ca_file" path:"yes"`
	EAB       EAB    `yaml:"eab"`
	TakeOver  string `yaml:"take_over" path:"yes"`

	Domains      []HostPattern       `yaml:"domains"`
	OrdersPerDay *uint16             `yaml:"orders_per_day"`
	Certificates []WantedCertificate `yaml:"certificates"`

	KeyType        KeyType `yaml:"key_type"`
	Profile        string  `yaml:"profile"`
	PreferredChain string  `yaml:"preferred_chain"`

	HTTP HTTPChallenge `yaml:"http"`
	DNS  DNSChallenge  `yaml:"dns"`
}

// EAB is an external account binding, by which some CAs tie an ACME account to a customer.
type EAB struct {
	KeyID    string `yaml:"key_id"`
	HMACFile string `yaml:"hmac_file" path:"yes"`
}

// WantedCertificate is one that is ordered whatever the routes say.
type WantedCertificate struct {
	yamlfile.Position
	Names []HostPattern `yaml:"names"`
}

// HTTPChallenge says where gateways answer HTTP-01 challenges.
type HTTPChallenge struct {
	Listeners    []string `yaml:"listeners"`
	OwnHostsOnly *bool    `yaml:"own_hosts_only"`
}

// DNSChallenge says how DNS-01 challenges are met. They are used if it has a provider.
type DNSChallenge struct {
	Provider  string        `yaml:"provider"`
	Command   string        `yaml:"command" path:"program"`
	Resolvers []string      `yaml:"resolvers"`
	Delay     time.Duration `yaml:"delay"`
	SkipCheck bool          `yaml:"skip_check"`
}

// KeyType is the kind of a certificate's key.
type KeyType string

// The kinds. The zero value means EC256.
const (
	EC256   KeyType = "ec256"
	EC384   KeyType = "ec384"
	RSA2048 KeyType = "rsa2048"
	RSA3072 KeyType = "rsa3072"
	RSA4096 KeyType = "rsa4096"
	RSA8192 KeyType = "rsa8192"
)

// UnmarshalText reads a kind in any case.
func (k *KeyType) UnmarshalText(text []byte) error {
	return choice.Parse(k, text, "a type of key", EC256, EC384, RSA2048, RSA3072, RSA4096, RSA8192)
}

// DirectoryURL returns the CA's directory, which by default is Let's Encrypt's.
func (r Resolver) DirectoryURL() string {
	return cmp.Or(r.Directory, "https://acme-v02.api.letsencrypt.org/directory")
}

// DailyOrders returns how many new certificates tags may cause in a day.
func (r Resolver) DailyOrders() int { return int(*cmp.Or(r.OrdersPerDay, new(uint16(50)))) }

// UsesDNS reports whether the resolver meets DNS-01 challenges, and not HTTP-01.
func (r Resolver) UsesDNS() bool { return r.DNS.Provider != "" }

// AnswersAnyHost reports whether the resolver meets HTTP-01 challenges even for the hosts that it orders nothing for.
func (r Resolver) AnswersAnyHost() bool { return r.HTTP.OwnHostsOnly != nil && !*r.HTTP.OwnHostsOnly }

// SortedNames returns the distinct names.
func (c WantedCertificate) SortedNames() []string {
	return lists.SortedSet(lists.Map(c.Names, func(name HostPattern) string { return string(name) }))
}

var resolverName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

// addResolvers checks the fleet's resolvers, and the listeners that name one.
func (g Gateway) addResolvers(f *fleet.Fleet) error {
	for i, r := range g.ACME {
		_, notBool := yamlfile.ParseBool(r.Name)
		if _, taken := f.Resolver(r.Name); taken || notBool == nil || !resolverName.MatchString(r.Name) {
			return r.Errorf("it needs a name of its own, of letters, digits, '_', '.' and '-', that is neither true nor false")
		}
		resolver, err := r.resolver(f.Listeners)
		if err := cmp.Or(err, r.checkAccount(g.ACME[:i]), r.checkCertificates(resolver)); err != nil {
			return err
		}
		f.Resolvers = append(f.Resolvers, resolver)
	}
	for _, l := range g.Listeners {
		switch _, found := f.Resolver(l.ACME); {
		case l.ACME == "":
		case l.Protocol != fleet.HTTPS && l.Protocol != fleet.Auto:
			return l.Key("acme").Errorf("it is for https listeners")
		case !found:
			return l.Key("acme").Errorf("the fleet has no resolver %q under acme", l.ACME)
		}
	}
	return nil
}

// resolver converts the keys that bear on planning, and fills in the listeners that answer challenges.
func (r Resolver) resolver(listeners []fleet.Listener) (fleet.Resolver, error) {
	resolver := fleet.Resolver{Name: r.Name, Listeners: r.HTTP.Listeners}
	for _, domain := range r.Domains {
		if plain, isWildcard := strings.CutPrefix(string(domain), "*."); isWildcard {
			return resolver, r.Key("domains").Errorf("write %s in place of %s: a domain includes all names below it", plain, domain)
		}
		resolver.Domains = append(resolver.Domains, string(domain))
	}
	switch dns := r.DNS; {
	case r.UsesDNS() && (len(r.HTTP.Listeners) > 0 || r.HTTP.OwnHostsOnly != nil):
		return resolver, r.Key("http").Errorf("a resolver has either http or dns: write two resolvers to use both")
	case r.UsesDNS():
		return resolver, nil
	case dns.Command != "" || len(dns.Resolvers) > 0 || dns.Delay != 0 || dns.SkipCheck:
		return resolver, r.Key("dns").Errorf("it needs a provider")
	}
	for _, name := range r.HTTP.Listeners {
		if l := lists.Find(listeners, func(l fleet.Listener) bool { return l.Name == name }); !l.ReadsHTTP() {
			return resolver, r.Key("http").Errorf("the fleet has no http or https listener %q", name)
		}
	}
	for _, l := range listeners {
		if len(r.HTTP.Listeners) == 0 && l.ServesPlainHTTP() {
			resolver.Listeners = append(resolver.Listeners, l.Name)
		}
	}
	if len(resolver.Listeners) == 0 {
		return resolver, r.Errorf("HTTP-01 needs an http listener that the CA reaches on port 80: add one, or give the resolver a dns provider")
	}
	return resolver, nil
}

// checkAccount checks the keys of the CA and the account, which the resolvers with one directory share.
func (r Resolver) checkAccount(earlier []Resolver) error {
	if u, err := url.Parse(r.DirectoryURL()); err != nil || u.Scheme != "https" || u.Host == "" || u.User != nil {
		return r.Key("directory").Errorf("want the https URL of a CA's directory, with no user")
	}
	if (r.EAB.KeyID == "") != (r.EAB.HMACFile == "") {
		return r.Key("eab").Errorf("it needs both key_id and hmac_file")
	}
	for _, other := range earlier {
		if other.DirectoryURL() == r.DirectoryURL() && other.EAB.KeyID != r.EAB.KeyID {
			return r.Errorf("it shares its directory, and so its account, with resolver %s: give both the same eab", other.Name)
		}
	}
	return nil
}

func (r Resolver) checkCertificates(resolver fleet.Resolver) error {
	for _, c := range r.Certificates {
		names := c.SortedNames()
		var err error
		if len(names) == 0 || len(names) > routing.MaxCertificateNames || slices.Contains(names, routing.AnyHost) {
			err = fmt.Errorf("it needs 1 to %d names, such as example.com and *.example.com", routing.MaxCertificateNames)
		}
		if err := cmp.Or(err, cmp.Or(lists.Map(names, resolver.CheckName)...)); err != nil {
			return c.Errorf("%w", err)
		}
	}
	return nil
}
