package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// fileProvider is the provider's name in a reference.
const fileProvider = "file"

// fileReading is what an [instance] has besides, while it reads the file provider's documents.
type fileReading struct {
	// secrets are the authorities and the client certificates that its services need.
	secrets map[string]fleet.Certificate
	// resolving has the services that are being read, from the outermost.
	resolving []string
	// children has the names of the HTTP routers that name each one as a parent.
	children map[string][]string
	// lost are the routers that may have access rules and are left out.
	lost []routing.Route
	// defaultCertificate is the one that a store asks to have ordered.
	defaultCertificate routing.ACME
}

// AddFiles returns a fleet and its secrets with all that its file provider defines, which is in the secrets.
//
// The earlier ones are the last result, if there is one. Its documents stay in use if the new ones have a malformed key that
// those lacked, as in Traefik. With no earlier result, such a key costs only what it belongs to, as it does in tags.
func AddFiles(f *fleet.Fleet, secrets fleet.Secrets, earlier *fleet.Fleet, earlierSecrets fleet.Secrets) (*fleet.Fleet, fleet.Secrets, error) {
	whole, wholeSecrets, malformed, err := addFiles(f, secrets)
	if err != nil || earlier == nil || len(earlierSecrets.Traefik.Documents) == 0 {
		return whole, wholeSecrets, err
	}
	malformed = lists.Filter(malformed, func(o *option) bool { return !slices.Contains(earlier.Traefik.Malformed, o.key) })
	if len(malformed) == 0 {
		return whole, wholeSecrets, nil
	}
	named := map[string]fleet.File{}
	maps.Copy(named, earlierSecrets.Traefik.Named)
	maps.Copy(named, secrets.Traefik.Named)
	secrets.Traefik = fleet.TraefikFiles{Documents: earlierSecrets.Traefik.Documents, Named: named}
	whole, wholeSecrets, _, err = addFiles(f, secrets)
	for _, o := range malformed {
		whole.Problems = append(whole.Problems, problem.Error(problem.Gateway(f.Name), "config", fmt.Sprintf("%s: %v", o.origin(), o.malformed),
			"correct it; until then the last good content of Traefik's files stays in use"))
	}
	return whole, wholeSecrets, err
}

func addFiles(given *fleet.Fleet, secrets fleet.Secrets) (_ *fleet.Fleet, _ fleet.Secrets, malformed []*option, err error) {
	f := new(*given)
	f.Traefik = fleet.TraefikDefinitions{Services: map[string]fleet.TraefikService{}, Transports: map[string]fleet.TraefikTransport{}}
	p, err := newParser(f)
	if err != nil {
		return f, secrets, nil, fmt.Errorf("gateway %q: %s: %w", f.Name, fleet.Traefik, err)
	}
	in := &instance{parser: p, out: &dialect.Reading{}, file: &fileReading{secrets: map[string]fleet.Certificate{}}}
	in.root = readDocuments(secrets.Traefik, in.out)
	in.addDefaultTransports(secrets.Traefik.Named)
	f.TLSOptions = slices.Concat(f.TLSOptions, in.readFile(f))

	f.Routes, f.TCPRoutes = slices.Concat(f.Routes, in.out.Routes), slices.Concat(f.TCPRoutes, in.out.TCPRoutes)
	f.Middlewares = slices.Concat(f.Middlewares, in.out.Middlewares)
	f.Problems = lists.Map(in.out.Mistakes, func(mistake catalog.Problem) catalog.Problem {
		mistake.Source = "config"
		return problem.With(problem.Gateway(f.Name), mistake)
	})
	malformed = in.root.malformedOptions()
	f.Traefik.Malformed = lists.Map(malformed, func(o *option) string { return o.key })
	f.DefaultCertificate, secrets.Upstream = in.file.defaultCertificate, in.file.secrets
	return f, secrets, malformed, nil
}

// readFile reads all sections into the reading and the fleet's definitions, and returns the TLS options.
func (in *instance) readFile(f *fleet.Fleet) []fleet.TLSOptions {
	web := in.section("http", httpGrammar, routing.Rule.Validate)
	tcp := in.section("tcp", tcpGrammar, routing.Rule.ValidateTCP)
	udp := in.section("udp", grammar{}, nil)
	// A TCP router may name one of the configuration's middlewares too, so it must know which of the two it means.
	for _, o := range tcp.middlewares {
		f.Traefik.TCPMiddlewares = append(f.Traefik.TCPMiddlewares, o.name)
	}
	in.definitions = f.Traefik
	web.middlewares = slices.DeleteFunc(web.middlewares, func(o *option) bool { return isShadowed(o, f.Middlewares) })
	for _, s := range []section{web, tcp} {
		for _, o := range s.transports {
			in.addTransport(o, s)
		}
	}
	addService := func(o *option, s section) { s.fileService(o.name) }
	in.file.children = readParents(web)
	in.addSection(web, in.httpKinds(web), addService, in.addHTTPRouter)
	in.joinLayers(web, f.Middlewares)
	in.addSection(tcp, tcpKinds, addService, in.addTCPRouter)
	in.addUDPSection(udp, addService)
	in.refuseAroundLost()
	return in.readTLSSection(in.root.at("tls"))
}

// isShadowed reports whether the configuration file has a middleware of the same name, and warns if it has.
func isShadowed(o *option, own []routing.Middleware) bool {
	if !slices.ContainsFunc(own, func(m routing.Middleware) bool { return m.Name.Name == o.name }) {
		return false
	}
	o.ignore("the gateway has a middleware of this name too, and that one counts", "rename or remove one of them")
	return true
}

// refuseAroundLost refuses the routers that lead where one with access rules would, were it not left out.
func (in *instance) refuseAroundLost() {
	refuseIfAround := func(steps *[]routing.Step, origin string, to []routing.Destination) {
		for _, lost := range in.file.lost {
			if slices.ContainsFunc(to, func(d routing.Destination) bool { return slices.Contains(lost.To, d) }) && !in.out.MayGuard(*steps) {
				*steps = []routing.Step{routing.Refuse{Reason: "it may lead past the access rules of " + lost.Tags}}
				in.out.Mistakes = append(in.out.Mistakes, catalog.Problem{
					Cause: fmt.Sprintf("%s: it may lead past the access rules of %s, which is left out", origin, lost.Tags),
					Fix:   "correct that router; until then this one refuses its traffic",
				})
			}
		}
	}
	for i, route := range in.out.Routes {
		refuseIfAround(&in.out.Routes[i].Steps, route.Tags, route.To)
	}
	for i, route := range in.out.TCPRoutes {
		refuseIfAround(&in.out.TCPRoutes[i].Steps, route.Tags, route.To)
	}
}

// readTLSSection returns the TLS options. The certificates have been read with the files.
func (in *instance) readTLSSection(tls *option) (all []fleet.TLSOptions) {
	for _, certificate := range tls.items("certificates") {
		certificate.accept("certfile", "keyfile", "stores")
	}
	for _, store := range tls.at("stores").children() {
		store.at("defaultcertificate").accept("certfile", "keyfile")
		if generated := store.at("defaultgeneratedcert"); generated.given {
			in.file.defaultCertificate = readGeneratedCertificate(generated)
		}
	}
	members := tls.at("options").children()
	tls.finishExcept("", members)
	// A key that is out of place may have been meant for any of them, or for the default ones.
	misplaced := tls.failedKey()
	for _, o := range members {
		all = append(all, readTLSOptions(o, misplaced))
	}
	if misplaced != "" {
		all = append(all, fleet.TLSOptions{Name: fleet.DefaultTLSOptions, Fault: cannotHonourKey(misplaced)})
	}
	return all
}

func cannotHonourKey(key string) string { return fmt.Sprintf("key %.200q cannot be honoured", key) }

func readTLSOptions(o *option, misplaced string) fleet.TLSOptions {
	options := fleet.TLSOptions{Name: o.name, TLSSettings: fleet.TLSSettings{
		MinVersion: word[fleet.TLSVersion](o.at("minversion")), MaxVersion: word[fleet.TLSVersion](o.at("maxversion")),
		CipherSuites: words[fleet.CipherSuite](o.at("ciphersuites")), Curves: words[fleet.Curve](o.at("curvepreferences")),
		ALPN:      slices.DeleteFunc(o.at("alpnprotocols").list(), func(name string) bool { return name == "acme-tls/1" }),
		StrictSNI: o.at("snistrict").flag(false), DisableSessionTickets: o.at("disablesessiontickets").flag(false),
		ClientAuth: word[fleet.ClientAuth](o.at("clientauth").at("clientauthtype")),
	}}
	o.accept("preferserverciphersuites")
	options.ClientCAs = bundle(o.at("clientauth").at("cafiles"))
	o.finish()
	if o.failedKey() == "" {
		if err := options.Check(); err != nil {
			o.fail(err, untilThenNoRoutes)
		}
	}
	if key := cmp.Or(o.failedKey(), misplaced); key != "" {
		return fleet.TLSOptions{Name: o.name, Fault: cannotHonourKey(key)}
	}
	return options
}

const untilThenNoRoutes = "correct it; until then the routes that need it refuse all traffic"

// textValue is a pointer to a value that reads itself from text.
type textValue[T any] interface {
	*T
	UnmarshalText([]byte) error
}

// words reads a list of values. A bad one fails the option.
func words[T any, P textValue[T]](o *option) (values []T) {
	for _, text := range o.list() {
		var value T
		if err := P(&value).UnmarshalText([]byte(text)); err != nil {
			o.fail(err, untilThenNoRoutes)
			return nil
		}
		values = append(values, value)
	}
	return values
}

// word reads one value, which is zero if the option is not given.
func word[T any, P textValue[T]](o *option) (value T) {
	switch values := words[T, P](o); len(values) {
	case 0:
	case 1:
		value = values[0]
	default:
		o.fail(errors.New("it takes one value"), untilThenNoRoutes)
	}
	return value
}
