package nativetags

import (
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/text/suggest"
)

// routeKeys are the names of the route keys, and sections the first words of those that have more.
var routeKeys, sections = func() (names, sections []string) {
	for _, key := range routespec.Keys {
		if names = append(names, key.Name); key.TakesEntry || key.Name != key.Section {
			sections = append(sections, key.Section)
		}
	}
	return names, slices.Compact(sections)
}()

// maxKeyWords bounds the work on one key. Words past it stay joined, and make it unknown.
const maxKeyWords = 16

var (
	// accessWord is what people and other tools call access rules.
	accessWord  = regexp.MustCompile(`(?i)auth($|[^o]|ori)|allow|deny|(white|black|block)[_-]?list|middleware|passw|rate[_.-]?limit`)
	secretKey   = regexp.MustCompile(`(?i)user|pass|basic|header|auth|token|key|secret|cookie|session|signature`)
	secretValue = regexp.MustCompile(`(?i)\{SHA\}|:\$`)
	// someGuard stands for an access rule whose key resembles none in particular.
	someGuard = routespec.Key{Role: routespec.Guard, Kinds: routespec.Both}
)

// mayHoldSecret errs on the side of yes, since a misspelt key has the same value as the right one.
func mayHoldSecret(key, value string) bool {
	if text := key + value; strings.ContainsAny(text, "{$") && secretValue.MatchString(text) {
		return true
	}
	if strings.HasPrefix(strings.ToLower(key), upstreamPrefix) || !secretKey.MatchString(key) {
		return false
	}
	// The word may be no more than the name of a route.
	known := anyRouteKey(key)
	return known.misspelt || known.TakesEntry || known.Name == "basic_auth.users"
}

func anyRouteKey(text string) routeKey {
	if len(text) > len(routePrefix) && strings.EqualFold(text[:len(routePrefix)], routePrefix) {
		return readNamedKey(text[len(routePrefix):])
	}
	return readRouteKey(text)
}

func queryParameter(text string) string {
	if key := anyRouteKey(text); strings.HasPrefix(key.Section, "query") {
		return key.entry
	}
	return ""
}

// routeKey is what a tag's key says about a route.
type routeKey struct {
	routespec.Key
	route, entry string
	// misspelt means that Key is a guess, or zero for no guess at all.
	misspelt bool
}

// spelling is the key as it should be written, if that is known.
func (k routeKey) spelling() string {
	name := k.Name
	if k.TakesEntry {
		name += ".NAME"
	}
	if k.route == "" || name == "" {
		return name
	}
	return routePrefix + k.route + "." + name
}

// severity is that of misspelling the key.
func (k routeKey) severity() catalog.Severity {
	if k.Role == routespec.Tune {
		return catalog.SeverityWarning
	}
	return catalog.SeverityError
}

// readRouteKey reads or guesses a key that has no route's name before it.
func readRouteKey(text string) routeKey {
	if key, entry, known := routespec.Lookup(text); known {
		return routeKey{Key: key, entry: entry}
	}
	words := strings.Split(text, ".")
	meant := suggest.Closest(text, routeKeys)
	for count := min(2, len(words)-1); meant == "" && count > 0; count-- {
		start := suggest.Closest(strings.Join(words[:count], "."), routeKeys)
		if key := keyNamed(start); key.TakesEntry || key.Role == routespec.Guard {
			meant = start
		}
	}
	guess := keyNamed(meant)
	if guess.Role != routespec.Guard && (resemblesGuard(words[0]) || meant == "" && !strings.EqualFold(words[0], "cors") && accessWord.MatchString(text)) {
		guess = someGuard
	}
	return routeKey{Key: guess, misspelt: true}
}

func resemblesGuard(word string) bool {
	return accessWord.MatchString(word) || suggest.Closest(word, []string{"allow", "basic_auth", "forward_auth", "rate_limit"}) != ""
}

func keyNamed(name string) routespec.Key {
	if i := slices.Index(routeKeys, name); i >= 0 {
		return routespec.Keys[i]
	}
	return routespec.Key{}
}

// readNamedKey reads NAME.KEY. Both may hold dots, so the name ends at the first word that starts a
// key, even a misspelt one: a.forwrd_auth.path must not become the path of a new route.
func readNamedKey(text string) (key routeKey) {
	words := strings.SplitN(text, ".", maxKeyWords)
	// Guessing is slow, so a key that is spelt right must get by without.
	if unnamed, _, known := routespec.Lookup(text); len(words) == 1 || known && unnamed.Role == routespec.Guard {
		return routeKey{Key: readRouteKey(text).Key, misspelt: true}
	}
	for i := 1; i < len(words); i++ {
		key = readRouteKey(strings.Join(words[i:], "."))
		key.route = strings.ToLower(strings.Join(words[:i], "."))
		if !key.misspelt || key.Role != "" && (suggest.Closest(words[i], sections) != "" || resemblesGuard(words[i])) {
			break
		}
	}
	return key
}
