package dns01

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/miekg/dns"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/textfile"
)

// updater sends dynamic updates (RFC 2136) to a name server. They are signed if it has a key.
type updater struct {
	server                 string
	key, algorithm, secret string
}

func openRFC2136(env *environment, _ config.DNSChallenge) provider {
	u := updater{
		server: withPort(env.required("NAMESERVER", env.text), dnsPort),
		key:    env.text("TSIG_KEY"), algorithm: env.text("TSIG_ALGORITHM"), secret: env.secret("TSIG_SECRET"),
	}
	if path := env.text("TSIG_FILE"); path != "" {
		if err := u.readKeyFile(path); err != nil {
			env.fail("RFC2136_TSIG_FILE: %w", err)
		}
	}
	if (u.key == "") != (u.secret == "") {
		env.fail("RFC2136_TSIG_KEY and RFC2136_TSIG_SECRET go together, and one is not set")
	}
	return provider{
		add:    func(ctx context.Context, r txtRecord) error { return u.update(ctx, r, (*dns.Msg).Insert) },
		remove: func(ctx context.Context, r txtRecord) error { return u.update(ctx, r, (*dns.Msg).Remove) },
		// The server that takes updates knows its own zones best.
		findZone: func(ctx context.Context, _ lookup, name string) (string, error) {
			return lookup{servers: []string{u.server}}.zoneOf(ctx, name)
		},
	}
}

// keyClause is what BIND's tsig-keygen writes.
var keyClause = regexp.MustCompile(`key\s+"?([^\s"{]+)"?\s*\{\s*algorithm\s+"?([\w.-]+)"?\s*;\s*secret\s+"([^"]+)"`)

func (u *updater) readKeyFile(path string) error {
	data, err := filesize.Token.ReadFile(path)
	if err != nil {
		return err
	}
	parts := keyClause.FindStringSubmatch(textfile.Decode(data))
	if parts == nil {
		return fmt.Errorf("%s has no key in the form that tsig-keygen writes", path)
	}
	u.key, u.algorithm, u.secret = parts[1], parts[2], parts[3]
	return nil
}

func (u updater) update(ctx context.Context, r txtRecord, change func(*dns.Msg, []dns.RR)) error {
	message, client := new(dns.Msg).SetUpdate(r.zone), &dns.Client{Timeout: 10 * time.Second}
	change(message, []dns.RR{&dns.TXT{
		Hdr: dns.RR_Header{Name: r.name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: 60}, Txt: []string{r.Value},
	}})
	if u.key != "" {
		// The default is lego's.
		message.SetTsig(dns.CanonicalName(u.key), dns.CanonicalName(cmp.Or(u.algorithm, dns.HmacSHA1)), 300, time.Now().Unix())
		client.TsigSecret = map[string]string{dns.CanonicalName(u.key): u.secret}
	}
	answer, _, err := client.ExchangeContext(ctx, message, u.server)
	if answer != nil && answer.Rcode != dns.RcodeSuccess {
		return fmt.Errorf("%s answered %s to an update of zone %s", u.server, dns.RcodeToString[answer.Rcode], r.zone)
	}
	return err
}
