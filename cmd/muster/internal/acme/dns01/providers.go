package dns01

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"time"

	"github.com/libdns/cloudflare"
	"github.com/libdns/duckdns"
	"github.com/libdns/gandi"
	"github.com/libdns/libdns"
	"github.com/libdns/porkbun"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/lists"
)

// provider changes the records of a zone.
type provider struct {
	add, remove func(context.Context, txtRecord) error
	// findZone is nil for a provider that needs only the record's name.
	findZone func(context.Context, lookup, string) (string, error)
	room     room
}

// room is how many challenges' records a provider can hold at once.
type room uint8

const (
	anyNumber room = iota
	onePerName
	oneInAll
)

// kind is an entry in the list of providers.
type kind struct {
	// names are lego's for it, and prefixes those of its variables.
	names, prefixes []string
	// patience is the default time that its name servers may take to have a record.
	patience time.Duration
	// open notes any mistake in the environment.
	open func(*environment, config.DNSChallenge) provider
}

var kinds = []kind{
	{[]string{"cloudflare"}, []string{"CF_", "CLOUDFLARE_"}, 2 * time.Minute, openCloudflare},
	{[]string{"duckdns"}, []string{"DUCKDNS_"}, time.Minute, openDuckDNS},
	{[]string{"exec"}, []string{"EXEC_"}, time.Minute, openHook},
	{[]string{"gandiv5"}, []string{"GANDIV5_"}, 5 * time.Minute, openGandi},
	{[]string{"porkbun"}, []string{"PORKBUN_"}, 10 * time.Minute, openPorkbun},
	{[]string{"rfc2136", "dnsupdate"}, []string{"RFC2136_", "DNSUPDATE_"}, time.Minute, openRFC2136},
}

// Providers lists the names of those that are built in.
func Providers() []string { return lists.FlatMap(kinds, func(k kind) []string { return k.names }) }

// zoneEditor is a client of libdns.
type zoneEditor interface {
	libdns.RecordAppender
	libdns.RecordDeleter
}

// fromLibdns returns the provider of a client. The TTL is the least that it takes.
func fromLibdns(client zoneEditor, ttl time.Duration) provider {
	by := func(change func(context.Context, string, []libdns.Record) ([]libdns.Record, error)) func(context.Context, txtRecord) error {
		return func(ctx context.Context, r txtRecord) error {
			_, err := change(ctx, r.zone, []libdns.Record{libdns.TXT{Name: libdns.RelativeName(r.name, r.zone), Text: r.Value, TTL: ttl}})
			return err
		}
	}
	findZone := func(ctx context.Context, l lookup, name string) (string, error) { return l.zoneOf(ctx, name) }
	return provider{add: by(client.AppendRecords), remove: by(client.DeleteRecords), findZone: findZone}
}

func openCloudflare(env *environment, _ config.DNSChallenge) provider {
	client := &cloudflare.Provider{ZoneToken: env.secret("ZONE_API_TOKEN")}
	global := cloudflareKey{email: cmp.Or(env.text("API_EMAIL"), env.text("EMAIL")), key: env.secret("API_KEY")}
	if global.email != "" && global.key != "" {
		client.HTTPClient = global
	} else {
		client.APIToken = env.required("DNS_API_TOKEN", env.secret)
	}
	return fromLibdns(client, 2*time.Minute)
}

// cloudflareKey sends requests with an account's global key, which the library does not take.
type cloudflareKey struct{ email, key string }

func (c cloudflareKey) Do(request *http.Request) (*http.Response, error) {
	request.Header.Del("Authorization")
	request.Header.Set("X-Auth-Email", c.email)
	request.Header.Set("X-Auth-Key", c.key)
	return http.DefaultClient.Do(request) //nolint:gosec // The library sends only to Cloudflare's API.
}

func openDuckDNS(env *environment, _ config.DNSChallenge) provider {
	p := fromLibdns(&duckdns.Provider{APIToken: env.required("TOKEN", env.secret)}, time.Minute)
	p.room, p.findZone = oneInAll, func(context.Context, lookup, string) (string, error) { return "duckdns.org.", nil }
	return p
}

func openGandi(env *environment, _ config.DNSChallenge) provider {
	return fromLibdns(&gandi.Provider{BearerToken: env.required("PERSONAL_ACCESS_TOKEN", env.secret)}, 5*time.Minute)
}

func openPorkbun(env *environment, _ config.DNSChallenge) provider {
	client := &porkbun.Provider{APIKey: env.required("API_KEY", env.secret), APISecretKey: env.required("SECRET_API_KEY", env.secret)}
	return fromLibdns(client, 10*time.Minute)
}

// openHook returns the provider that runs a program, with the arguments that lego gives it. Like lego, it asks for one value of
// a name at a time. The program's output is not shown, since it may have credentials that only the program knows.
func openHook(env *environment, options config.DNSChallenge) provider {
	program, raw := cmp.Or(options.Command, env.text("PATH")), strings.EqualFold(env.text("MODE"), "RAW")
	if program == "" {
		env.fail("it needs dns.command, or EXEC_PATH in the server's environment")
	} else if _, err := exec.LookPath(program); err != nil {
		env.fail("%w", err)
	}
	run := func(action string) func(context.Context, txtRecord) error {
		return func(ctx context.Context, r txtRecord) error {
			args := []string{action, r.name, r.Value}
			if raw {
				args = []string{action, "--", r.Domain, r.Token, r.KeyAuthorization}
			}
			if err := exec.CommandContext(ctx, program, args...).Run(); err != nil {
				return fmt.Errorf("%s %s: %w", program, action, err)
			}
			return nil
		}
	}
	return provider{add: run("present"), remove: run("cleanup"), room: onePerName}
}
