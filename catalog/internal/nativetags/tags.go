// Package nativetags reads the muster.* tags.
//
// A tag that cannot be read becomes a problem, and costs as little as is safe: a bad weight is
// ignored, a bad path refuses its route, a bad port takes its instance out. A key that resembles no
// known one may be an access rule of a later release, so it closes the routes.
package nativetags

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/suggest"
)

const (
	prefix         = "muster."
	upstreamPrefix = "upstream."
	routePrefix    = "route."
)

// Settings is what one instance's tags ask for.
type Settings struct {
	Disabled bool
	// Unusable is a tag without which the instance's address would be a guess.
	Unusable string
	Protocol catalog.Protocol
	// Weight is nil where no tag sets it.
	Weight  *uint16
	Address address.Demand
	// Restricted says that the tags hold an allow list. Allow is empty if that cannot be read.
	Restricted  bool
	Allow       []catalog.ServiceName
	Canary      bool
	Balancing   merged.Balancing
	Check       Check
	SidecarPort address.Port
	SidecarBind netip.Addr
	SidecarApp  netip.Addr
	SidecarLog  fleet.LogFormat
	Upstreams   []catalog.Upstream
	// Calls is how sidecars are to call the service.
	Calls     routing.CallPolicy
	Routes    []routing.Route
	TCPRoutes []routing.TCPRoute
	// Guarded says that a tag limits access to a route, whether or not that is served.
	Guarded bool
	// LostGuard is a tag that may be an access rule, and guards no route that is served. All of the
	// instance's routes then refuse their traffic, those of other tools' tags too.
	LostGuard string
	// RoutedBy names the other services whose routes may lead to this one.
	RoutedBy []string
	// Mistakes are the tags that could not be honoured. Each has a cause, a fix and a severity.
	Mistakes []catalog.Problem
	// Dropped are the routes that those mistakes cost.
	Dropped []routing.DroppedRoute

	// mistakeOf has the first mistake of each tag, by the tag's text, while the tags are being read.
	mistakeOf map[string]catalog.Problem
}

// cost is what going without a tag means.
type cost struct {
	meanwhile string
	severity  catalog.Severity
}

// The costs that several keys share.
var (
	ignored       = cost{"it is ignored", catalog.SeverityWarning}
	noTraffic     = cost{meanwhile: "the instance gets no traffic"}
	routeRefuses  = cost{meanwhile: "the route refuses its requests"}
	routesRefuse  = cost{meanwhile: "all of the service's routes refuse their requests"}
	routeUnserved = cost{meanwhile: "the route is not served"}
)

// tag is one native tag, split into its key and value.
type tag struct {
	// text is the whole tag as it was written, but for a value that may be a secret.
	text string
	// key is without the prefix. Its case is kept, as it may hold a service's name.
	key, value string
	// identity is equal for tags that set the same thing.
	identity string
}

// identityOf returns what two tags share if they set the same thing: the key in lower case, but for the name of a
// service or a query parameter.
func identityOf(written string) string {
	key := strings.ToLower(written)
	if strings.HasPrefix(key, upstreamPrefix) {
		return upstreamPrefix + written[len(upstreamPrefix):]
	}
	if strings.Contains(key, "query") {
		if read := anyRouteKey(written); strings.HasPrefix(read.Section, "query") {
			return key + "\x00" + read.entry
		}
	}
	return key
}

// Parse reads the tags of an instance in the given namespace. Of two tags with one key, the
// later counts. Tags of other tools are ignored.
func Parse(words []string, namespace string) *Settings {
	settings := &Settings{}
	routes := routeDrafts{}
	var unplaced []tag
	for _, t := range split(words) {
		key := strings.ToLower(t.key)
		reader, isInstanceKey := instanceKeys[key]
		if !isInstanceKey {
			reader, isInstanceKey = checkKeys[key]
		}
		switch {
		case isInstanceKey:
			settings.readInstanceKey(reader, t)
		case strings.HasPrefix(key, upstreamPrefix):
			settings.readUpstream(t, namespace)
		case strings.HasPrefix(key, routePrefix):
			placed := routes.addNamed(t, settings)
			if !placed {
				unplaced = append(unplaced, t)
			}
		default:
			settings.readOther(t, routes)
		}
	}
	for _, t := range unplaced {
		routes.addUnknown(t, settings)
	}
	routes.finish(settings, namespace)
	settings.Address.UDP = settings.hasOnlyUDPRoutes()
	settings.finishCheck()
	for i := range settings.Allow {
		settings.Allow[i].Namespace = cmp.Or(settings.Allow[i].Namespace, namespace)
	}
	settings.mistakeOf = nil
	return settings
}

func (s *Settings) hasOnlyUDPRoutes() bool {
	return len(s.Routes) == 0 && len(s.TCPRoutes) > 0 && !slices.ContainsFunc(s.TCPRoutes, func(route routing.TCPRoute) bool { return !route.UDP })
}

// split returns the native tags sorted by key, so that their order in the catalog means nothing.
func split(words []string) []tag {
	var tags []tag
	for _, word := range words {
		word = strings.TrimSpace(word)
		if t, ok := withWrongSeparator(word); ok {
			tags = append(tags, t)
		}
		if len(word) < len(prefix) || !strings.EqualFold(word[:len(prefix)], prefix) {
			continue
		}
		key, value, hasValue := strings.Cut(word[len(prefix):], "=")
		// "muster.gateway: private" is a gateway tag that cannot be read, and costs what one does.
		secret := mayHoldSecret(key, value)
		if end := strings.IndexAny(key, ": \t"); end >= 0 && (!hasValue || secret && strings.TrimSpace(key[end:]) != "") {
			key, value, hasValue = key[:end], "", false
		}
		if secret {
			word = word[:len(prefix)] + key
			if hasValue {
				word += "=…"
			}
		}
		key = strings.TrimSpace(key)
		tags = append(tags, tag{text: word, key: key, value: strings.TrimSpace(value), identity: identityOf(key)})
	}
	slices.Reverse(tags)
	slices.SortStableFunc(tags, func(a, b tag) int { return strings.Compare(a.identity, b.identity) })
	return slices.CompactFunc(tags, func(a, b tag) bool { return a.identity == b.identity })
}

var wrongSeparator = regexp.MustCompile(`^(?i:muster)([-_:/]([^=]+))=`)

// withWrongSeparator reads a word such as muster_ip_allow=10.0.0.0/8 as a tag with a misspelt key, since it would
// otherwise leave a route open. Unless its key is known or looks like an access rule, the word is taken for the user's
// own.
func withWrongSeparator(word string) (t tag, ok bool) {
	match := wrongSeparator.FindStringSubmatch(word)
	if match == nil || !slices.Contains(known().allKeys, strings.ToLower(match[2])) && !accessWord.MatchString(match[2]) {
		return tag{}, false
	}
	return tag{text: match[0] + "…", key: match[1], value: word[len(match[0]):], identity: identityOf(match[1])}, true
}

func (s *Settings) readInstanceKey(key instanceKey, t tag) {
	err := key.read(s, t.value)
	switch {
	case err == nil:
	case key.required:
		s.Unusable = t.text
		s.reportBad(t, err, noTraffic)
	default:
		s.reportBad(t, err, cmp.Or(key.cost, ignored))
	}
}

func (s *Settings) readUpstream(t tag, namespace string) {
	service := catalog.ParseServiceName(t.key[len(upstreamPrefix):], namespace)
	port, err := parseNumber(t.value, 1)
	if service.Name == "" {
		err = errors.New("it names no service: want muster.upstream.NAME=PORT")
	}
	if err != nil {
		s.reportBad(t, err, cost{meanwhile: "the sidecar lacks this upstream"})
		return
	}
	s.Upstreams = append(s.Upstreams, catalog.Upstream{Service: service, Bind: catalog.Address{Port: port}})
}

// readOther reads a tag that is either a key of the route with no name, or unknown.
func (s *Settings) readOther(t tag, routes routeDrafts) {
	key := readRouteKey(t.key)
	if !key.misspelt {
		routes.add(t, key)
		return
	}
	meant := suggest.Closest(t.key, known().allKeys)
	first, rest, dotted := strings.Cut(t.key, ".")
	_, notAPort := parseNumber(t.value, 1)
	severity := catalog.SeverityError
	switch start := suggest.Closest(first+".", []string{upstreamPrefix, routePrefix}); {
	case strings.HasPrefix(strings.ToLower(t.key), "allow") || meant == "allow":
		// A misspelt access rule must not leave anything open.
		s.Restricted, key, meant = true, routeKey{Key: someGuard, misspelt: true}, "allow"
		if strings.Contains(strings.ToLower(t.key), "ip") {
			meant = "ip_allow"
		}
	case dotted && start == routePrefix && readNamedKey(rest).route != "" && readNamedKey(rest).Role != "":
		key = readNamedKey(rest)
		key.misspelt, meant = true, key.spelling()
	case dotted && start == upstreamPrefix && meant == "" && notAPort == nil:
		key, meant = routeKey{}, upstreamPrefix+rest
	case instanceKeys[meant].required:
		// Without it, the instance might get traffic that it refuses, or get it past its sidecar.
		s.Unusable, key = t.text, routeKey{}
	case meant != "" && !slices.Contains(known().routeKeys, meant) && !accessWord.MatchString(t.key):
		key, severity = routeKey{}, catalog.SeverityWarning
	default:
		meant, severity = key.spelling(), key.severity()
		if key.Role == "" {
			s.LostGuard = t.text
		}
	}
	routes.add(t, key)
	s.reportUnknown(t, meant, severity)
}

// reportUnknown reports a tag with an unknown key, and the key that may be meant.
func (s *Settings) reportUnknown(t tag, meant string, severity catalog.Severity) {
	fix := "remove it, or see docs/reference/tags.md for the known tags"
	if meant != "" {
		fix = fmt.Sprintf("did you mean %s%s?", prefix, meant)
	}
	s.report(severity, fmt.Sprintf("tag %q has an unknown key", t.text), fix)
	s.blame(t)
}

// reportBad reports a tag whose value cannot be honoured, and what that costs.
func (s *Settings) reportBad(t tag, err error, c cost) {
	if !strings.Contains(t.text, "=") {
		err = errors.New("want KEY=VALUE")
	}
	s.report(c.severity, fmt.Sprintf("tag %q: %v", t.text, err), "correct the tag; until then "+c.meanwhile)
	s.blame(t)
}

func (s *Settings) report(severity catalog.Severity, cause, fix string) {
	s.Mistakes = append(s.Mistakes, catalog.Problem{Cause: cause, Fix: fix, Severity: severity})
}

// IsNative reports whether a tag is one of Muster's own.
func IsNative(word string) bool { return len(split([]string{word})) > 0 }

// Restricts reports whether going without a tag could let a client in: it may be an access rule, or
// it says where the service is served, or that it is not. Another tool's tag is judged by its words.
func Restricts(word string) bool {
	tags := split([]string{word})
	if len(tags) == 0 {
		return accessWord.MatchString(word)
	}
	settings, key := Parse([]string{word}, ""), tags[0].key
	return settings.Guarded || settings.Restricted || settings.Disabled || isInherited(readRouteKey(key).Key) ||
		settings.Unusable != "" && suggest.Closest(key, known().allKeys) == "enable"
}
