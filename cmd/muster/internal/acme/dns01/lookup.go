package dns01

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/muster/muster/internal/lists"
)

const (
	dnsPort    = "53"
	maxAliases = 8
)

// lookup asks some DNS servers, the first that answers.
type lookup struct {
	servers []string
	// authorityPort is that of the zones' own name servers.
	authorityPort string
}

// newLookup returns the lookup by some resolvers, or else by the system's.
func newLookup(resolvers []string) lookup {
	if system, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil && len(resolvers) == 0 {
		resolvers = system.Servers
	}
	return lookup{lists.Map(resolvers, func(server string) string { return withPort(server, dnsPort) }), dnsPort}
}

func withPort(address, port string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), port)
}

// ask returns the answer's records of type R. A name that does not exist has none.
func ask[R dns.RR](ctx context.Context, l lookup, name string, kind uint16) (records []R, err error) {
	question := new(dns.Msg).SetQuestion(name, kind).SetEdns0(4096, false)
	err = errors.New("no DNS server is known: list some under dns.resolvers")
	for _, server := range l.servers {
		var answer *dns.Msg
		answer, _, err = (&dns.Client{Timeout: 5 * time.Second}).ExchangeContext(ctx, question, server)
		if err != nil {
			continue
		}
		if answer.Rcode != dns.RcodeSuccess && answer.Rcode != dns.RcodeNameError {
			err = fmt.Errorf("%s answered %s for %s", server, dns.RcodeToString[answer.Rcode], name)
			continue
		}
		for _, each := range answer.Answer {
			if record, ok := each.(R); ok {
				records = append(records, record)
			}
		}
		return records, nil
	}
	return nil, err
}

// canonicalName follows CNAME records, by which a domain hands its challenges to another zone. A failure leaves the name as it is.
func (l lookup) canonicalName(ctx context.Context, name string) string {
	for range maxAliases {
		aliases, err := ask[*dns.CNAME](ctx, l, name, dns.TypeCNAME)
		if err != nil || len(aliases) == 0 {
			break
		}
		name = dns.CanonicalName(aliases[0].Target)
	}
	return name
}

// zoneOf returns the nearest name above that has an SOA record.
func (l lookup) zoneOf(ctx context.Context, name string) (string, error) {
	for _, start := range dns.Split(name) {
		found, err := ask[*dns.SOA](ctx, l, name[start:], dns.TypeSOA)
		if err != nil {
			return "", fmt.Errorf("finding its zone: %w", err)
		}
		if len(found) > 0 && strings.EqualFold(found[0].Hdr.Name, name[start:]) {
			return name[start:], nil
		}
	}
	return "", fmt.Errorf("no zone has %s", name)
}

// checkPropagation fails unless every name server of the record's zone has it. It asks those themselves, since a resolver
// would remember that the record was missing.
func (l lookup) checkPropagation(ctx context.Context, record txtRecord) error {
	zone, err := l.zoneOf(ctx, record.name)
	if err != nil {
		return err
	}
	authorities, err := ask[*dns.NS](ctx, l, zone, dns.TypeNS)
	if err != nil {
		return err
	}
	for _, authority := range authorities {
		addresses, err := ask[*dns.A](ctx, l, authority.Ns, dns.TypeA)
		if err != nil {
			return err
		}
		direct := lookup{servers: lists.Map(addresses, func(a *dns.A) string { return net.JoinHostPort(a.A.String(), l.authorityPort) })}
		if len(direct.servers) == 0 {
			direct.servers = []string{net.JoinHostPort(authority.Ns, l.authorityPort)}
		}
		texts, err := ask[*dns.TXT](ctx, direct, record.name, dns.TypeTXT)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(texts, func(t *dns.TXT) bool { return strings.Join(t.Txt, "") == record.Value }) {
			return fmt.Errorf("%s does not have it", authority.Ns)
		}
	}
	return nil
}
