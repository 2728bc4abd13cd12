package routing

import (
	"slices"
	"strings"
	"unicode"
)

// DroppedRoute is what can still be read of a route that tags ask for and do not get. No proxy is sent it: it is kept so that
// a request for one of its hosts can be told why it has no route.
type DroppedRoute struct {
	// Name and Tags are as in a [Placement]. Gateway is set where one fleet has read the tags.
	Name, Tags, Gateway string
	TCP                 bool
	// Hosts are exact names or wildcards. There are none if the tags name none that can be read.
	Hosts []string
	// Cause and Fix are those of the problem that cost the route.
	Cause, Fix string
	// Disabled says that a tag turns the route off, which is no mistake.
	Disabled bool
}

// maxDroppedHosts bounds what is kept of one dropped route.
const maxDroppedHosts = 16

// HostsIn returns the names and wildcards in a list of hosts that may be malformed, whatever separates and quotes them. A
// scheme, a port or a path around one is left out.
func HostsIn(list string) (hosts []string) {
	separates := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",;|`'\"()[]", r) }
	for word := range strings.FieldsFuncSeq(strings.ToLower(list), separates) {
		if _, rest, hasScheme := strings.Cut(word, "://"); hasScheme {
			word = rest
		}
		word, _, _ = strings.Cut(word, "/")
		word, _, _ = strings.Cut(word[strings.LastIndex(word, "@")+1:], ":")
		word = strings.TrimSuffix(word, ".")
		if ValidateHost(strings.TrimPrefix(word, "*.")) == nil && len(hosts) < maxDroppedHosts && !slices.Contains(hosts, word) {
			hosts = append(hosts, word)
		}
	}
	return hosts
}

// Hosts returns the names and wildcards that a rule asks for.
func (r Rule) Hosts() []string {
	var hosts []string
	for _, c := range slices.Concat(r...) {
		switch {
		case c.Subject != Host || c.Not:
		case c.Test == Is:
			hosts = append(hosts, c.Value)
		case c.Test == EndsWith:
			hosts = append(hosts, "*"+c.Value)
		}
	}
	return HostsIn(strings.Join(hosts, ","))
}
