// Package traefik reads the tags of Traefik 2 and 3, and hands those of Traefik 1 to [traefikv1]. It reads the documents of
// Traefik's file provider by the same code: see [AddFiles].
package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const defaultPrefix = "traefik"

type parser struct {
	options         fleet.TraefikOptions
	prefix          string
	exposeByDefault bool
	listeners       []fleet.Listener
	namespaces      []string
	// definitions are those of the file provider.
	definitions fleet.TraefikDefinitions
	syntax      syntax
	defaultRule defaultRule
	constraints []constraint

	v1 *traefikv1.Parser
	// hasV1Constraints says that Traefik 1's labels have constraints of their own.
	hasV1Constraints bool
}

// New returns the parser for a fleet, for the tags of every version.
func New(f *fleet.Fleet) (dialect.Parser, error) { return newParser(f) }

func newParser(f *fleet.Fleet) (*parser, error) {
	options := f.Tags.Traefik
	p := &parser{options: options, prefix: cmp.Or(options.Prefix, defaultPrefix), exposeByDefault: f.Tags.ExposeByDefault, listeners: f.Listeners}
	p.namespaces, p.definitions = f.Namespaces, f.Traefik
	var err error
	if p.syntax, err = parseSyntax(options.RuleSyntax); err != nil {
		return nil, fmt.Errorf("rule_syntax: %w", err)
	}
	if p.defaultRule, err = newDefaultRule(options.DefaultRule, f.Tags.Domain, p.prefix, p.syntax); err != nil {
		return nil, fmt.Errorf("default_rule: %w", err)
	}
	for _, text := range options.Constraints {
		if traefikv1.IsConstraint(text) {
			p.hasV1Constraints = true
			continue
		}
		c, err := parseConstraint(text)
		if err != nil {
			return nil, fmt.Errorf("constraint %q: %w", text, err)
		}
		p.constraints = append(p.constraints, c)
	}
	if p.v1, err = traefikv1.New(f); err != nil {
		return nil, err
	}
	return p, nil
}

// instance is the state of one call of Read: the subject, its tags as a tree, and the reading so far.
type instance struct {
	*parser
	subject dialect.Subject
	root    *option
	out     *dialect.Reading

	connect bool
	ipIndex int
	// yieldsDefault says that labels of Traefik 1 give the service's route, so that no router is implied.
	yieldsDefault bool
	// lostGuard is a router that may have access rules and is left out.
	lostGuard string
	// file is set if the tree is that of the file provider's documents, and there is no subject.
	file *fileReading
}

func (in *instance) fromFile() bool { return in.file != nil }

// Read reads the tags of Traefik 2 and 3, those of Traefik 1, or both, as the subject has them.
func (p *parser) Read(subject dialect.Subject) (reading dialect.Reading) {
	// Each version goes by the constraints in its own form, and by the others if there are none.
	meetsOwn := !slices.ContainsFunc(p.constraints, func(c constraint) bool { return !c(subject.Tags) })
	admitted := meetsOwn && (len(p.constraints) > 0 || p.v1.Admits(subject))

	own, others := p.divide(subject.Tags)
	isV1 := traefikv1.Claims(subject, p.prefix)
	hasLater := slices.ContainsFunc(own, p.isLater)
	if hasLater {
		isV1 = isV1 && slices.ContainsFunc(others, func(key string) bool { return !p.isConstraintLabel(key) })
	}
	v1HasDefault := isV1 && p.defaultIsV1s(own, others)
	if admitted && (hasLater || !isV1) {
		if !isV1 {
			own = subject.Tags
		}
		in := &instance{parser: p, subject: subject, out: &reading, yieldsDefault: isV1 && (v1HasDefault || hasFrontend(others))}
		in.read(own)
	}
	if isV1 && (meetsOwn || p.hasV1Constraints) {
		p.addV1(&reading, subject, v1HasDefault)
	}
	return reading
}

// divide splits off the tags that only Traefik 1 can have. It returns the rest of the tags, and the keys of those.
func (p *parser) divide(tags []string) (later, others []string) {
	for _, tag := range tags {
		key, _, _ := strings.Cut(tag, "=")
		key = strings.TrimSpace(key)
		if strings.HasPrefix(key, p.prefix+".") && !p.isLater(tag) && !strings.EqualFold(key, p.prefix+".enable") {
			others = append(others, key)
		} else {
			later = append(later, tag)
		}
	}
	return later, others
}

// isLater reports whether a tag is of Traefik 2 or 3.
func (p *parser) isLater(tag string) bool {
	rest, isOurs := strings.CutPrefix(strings.TrimSpace(tag), p.prefix+".")
	word, _, _ := strings.Cut(rest, ".")
	// In Traefik 1, each of these words may be the name of a segment.
	return isOurs && slices.Contains(traefikv1.LaterWords, strings.ToLower(word)) && !traefikv1.Claims(dialect.Subject{Tags: []string{tag}}, p.prefix)
}

func (p *parser) isConstraintLabel(key string) bool { return strings.EqualFold(key, p.prefix+".tags") }

func (in *instance) read(tags []string) {
	var err error
	if in.root, err = readTags(tags, in.prefix, in.out); err != nil {
		in.out.Report(in.prefix+".*", err, "use fewer; until then none is read")
		return
	}
	reported := len(in.out.Mistakes)
	if !in.enabled() {
		in.dropAll(len(in.out.Mistakes) > reported)
		return
	}
	name := implicitName(in.subject, in.readProviderTags())
	web := in.section("http", httpGrammar, routing.Rule.Validate)
	tcp := in.section("tcp", tcpGrammar, routing.Rule.ValidateTCP)
	udp := in.section("udp", grammar{}, nil)
	in.root.at("tls").ignore("tags cannot set up certificates", "name a default certificate in the gateway's configuration")

	if !web.isEmpty() || len(tcp.routers)+len(tcp.services) == 0 && tcp.failedKey == "" && !in.root.at("udp").given {
		in.readHTTP(web, name)
	}
	in.readTCP(tcp, name)
	in.readUDP(udp, name)
	in.readDockerTags()
	in.root.accept("tags")
	in.root.finish()

	// Without its provider's tags, an instance might be dialled past its sidecar, or in another pool.
	providerKey := cmp.Or(in.root.at("consulcatalog").failedKey(), in.root.at("nomad").failedKey())
	if key := cmp.Or(in.root.suspectKey, providerKey, in.suspectFirstWord()); key != "" {
		in.out.RefuseTraffic(dialect.CannotHonour(key))
	} else if in.lostGuard != "" {
		in.out.LoseGuard(in.lostGuard)
	}
}

// suspectFirstWord returns the key of a tag that may be an access rule and has an unknown first word, such as a
// misspelt "http". It is empty if there is none.
func (in *instance) suspectFirstWord() string {
	for _, o := range in.root.children() {
		if key := o.failedKey(); key != "" && !slices.Contains(traefikv1.LaterWords, strings.ToLower(o.name)) {
			if dialect.ResemblesAccessRule(o.name) || o.failedAccessKey() != "" || optsOut.MatchString(key) {
				return key
			}
		}
	}
	return ""
}

func (in *instance) enabled() bool {
	enable := in.root.at("enable")
	if enable.hasValue {
		return enable.flag(false)
	}
	asks := in.root.at("http").given || in.root.at("tcp").given || in.root.at("udp").given
	if asks && !in.exposeByDefault {
		enable.report(errors.New("it is missing, so the service's other tags give it no route"),
			fmt.Sprintf("add %s=true, or set expose_by_default on the gateway, which is Traefik's default", enable.key))
	}
	return in.exposeByDefault
}

func (in *instance) readProviderTags() (canary bool) {
	consul := in.root.at("consulcatalog")
	in.connect = consul.at("connect").flag(in.options.ConnectByDefault && in.subject.App == nil && in.subject.Container == nil)
	in.ipIndex = int(natural[uint8](in.root.at("marathon").at("ipaddressidx"), math.MaxUint8))
	inConsul, inNomad := consul.at("canary").flag(false), in.root.at("nomad").at("canary").flag(false)
	return inConsul || inNomad
}

// implicit returns the router or service that Traefik implies where no tag declares one.
func (in *instance) implicit(name string) []*option {
	return []*option{{name: name, key: in.prefix + ".enable", out: in.out}}
}

func (in *instance) readHTTP(s section, name string) {
	if len(s.services) == 0 {
		s.services = in.implicit(name)
	}
	if len(s.routers) == 0 && len(s.services) == 1 && !in.yieldsDefault {
		s.routers = in.implicit(name)
	}
	in.addSection(s, in.httpKinds(s), in.addHTTPService, in.addHTTPRouter)
}

func (in *instance) readTCP(s section, name string) {
	if len(s.services) == 0 && len(s.routers) > 0 {
		s.services = in.implicit(name)
	}
	in.addSection(s, tcpKinds, in.addTCPService, in.addTCPRouter)
}

// addSection reads the middlewares first, since a router asks whether they guard it.
func (in *instance) addSection(s section, known kinds, addService, addRouter func(*option, section)) {
	for _, o := range s.middlewares {
		in.addMiddleware(o, s, known)
	}
	for _, o := range s.services {
		addService(o, s)
	}
	for _, o := range s.routers {
		addRouter(o, s)
	}
}

// section is an instance's tags for HTTP, or those for TCP. Each has names of its own.
type section struct {
	in       *instance
	name     string
	grammar  grammar
	validate func(routing.Rule) error

	routers, services, middlewares, transports []*option
	// failedKey is the key of a tag that belongs to none of these, and so may have been meant to guard any router.
	failedKey string
}

func (in *instance) section(name string, g grammar, validate func(routing.Rule) error) section {
	o := in.root.at(name)
	s := section{in: in, name: name, grammar: g, validate: validate}
	s.routers, s.services, s.middlewares = o.at("routers").children(), o.at("services").children(), o.at("middlewares").children()
	if in.fromFile() {
		s.transports = o.at("serverstransports").children()
	} else {
		o.at("serverstransports").ignore("tags cannot define a transport, in Traefik either", transportFix)
	}

	// The members are finished as they are read, and all else is finished here.
	members := slices.Concat(s.routers, s.services, s.middlewares, s.transports)
	if in.fromFile() {
		// A value in the place of a member is a key that is indented too little.
		members = slices.DeleteFunc(members, func(member *option) bool { return member.hasValue })
	}
	o.finishExcept("", members)
	s.failedKey = o.failedKey()
	return s
}

func (s section) isEmpty() bool { return len(s.routers)+len(s.services)+len(s.middlewares) == 0 }

func (s section) nameOf(name string) routing.Name {
	if s.name != "http" {
		name = s.name + "." + name
	}
	return routing.Name{Dialect: string(fleet.Traefik), Name: name}
}
