package nativetags

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/text/suggest"
)

// vocabulary is what the keys are recognised and guessed by.
type vocabulary struct {
	// routeKeys are the names of the route keys, in the order of [routespec.Keys]. allKeys has the other keys too.
	routeKeys, allKeys []string
	// sections are the first words of the route keys that have more, and guardWords those that start an access rule.
	sections, guardWords []string
	// secretWord matches the keys whose values may be secrets.
	secretWord *regexp.Regexp
}

// known returns the vocabulary. It is made on first use, as the filters register their keys while packages are initialised.
var known = sync.OnceValue(func() *vocabulary {
	v := &vocabulary{guardWords: []string{"allow"}}
	secretWords := []string{"user", "pass", "basic", "header", "auth", "token", "key", "secret", "cookie", "session", "signature", `\.set\.`, `\.x-`}
	for _, key := range routespec.Keys() {
		v.routeKeys = append(v.routeKeys, key.Name)
		if key.Secret {
			secretWords = append(secretWords, regexp.QuoteMeta(key.Section))
		}
		if !key.TakesEntry && key.Name == key.Section || slices.Contains(v.sections, key.Section) {
			continue
		}
		v.sections = append(v.sections, key.Section)
		if key.Role == routespec.Guard {
			v.guardWords = append(v.guardWords, key.Section)
		}
	}
	v.allKeys = slices.Concat(slices.Sorted(maps.Keys(instanceKeys)), slices.Sorted(maps.Keys(checkKeys)), v.routeKeys)
	v.secretWord = regexp.MustCompile("(?i)" + strings.Join(secretWords, "|"))
	return v
})

// maxKeyWords bounds the work on one key. Words past it stay joined, and make it unknown.
const maxKeyWords = 16

var (
	// accessWord matches what people and other tools call access rules.
	accessWord  = regexp.MustCompile(`(?i)auth($|[^o]|ori)|allow|deny|(white|black|block)[_-]?list|middleware|passw|rate[_.-]?limit`)
	secretValue = regexp.MustCompile(`(?i)\{SHA\}|:\$`)
	// someGuard stands for an access rule whose key resembles none in particular.
	someGuard = routespec.Key{Role: routespec.Guard, Kinds: routespec.Both}
)

// mayHoldSecret reports whether messages must leave out the value of a tag. It errs on the side of yes, since a misspelt
// key has the same value as the right one.
func mayHoldSecret(key, value string) bool {
	if text := key + value; strings.ContainsAny(text, "{$") && secretValue.MatchString(text) {
		return true
	}
	if strings.HasPrefix(strings.ToLower(key), upstreamPrefix) || !known().secretWord.MatchString(key) {
		return false
	}
	// The word may be no more than the name of a route.
	read := anyRouteKey(key)
	return read.misspelt || read.TakesEntry || read.Secret
}

// anyRouteKey reads or guesses a key, with or without a route's name before it.
func anyRouteKey(text string) routeKey {
	if len(text) > len(routePrefix) && strings.EqualFold(text[:len(routePrefix)], routePrefix) {
		return readNamedKey(text[len(routePrefix):])
	}
	return readRouteKey(text)
}

// routeKey is what a tag's key says about a route.
type routeKey struct {
	routespec.Key
	route, entry string
	// misspelt means that Key is a guess, or zero for no guess at all.
	misspelt bool
}

// spelling returns the key as it should be written, if that is known.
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

// severity returns how grave it is to misspell the key.
func (k routeKey) severity() catalog.Severity {
	if k.Role == routespec.Tune {
		return catalog.SeverityWarning
	}
	return catalog.SeverityError
}

// readRouteKey reads or guesses a key that has no route's name before it.
func readRouteKey(text string) routeKey {
	if key, entry, found := routespec.Lookup(text); found {
		return routeKey{Key: key, entry: entry}
	}
	words := strings.Split(text, ".")
	meant := suggest.Closest(text, known().routeKeys)
	for count := min(2, len(words)-1); meant == "" && count > 0; count-- {
		start := suggest.Closest(strings.Join(words[:count], "."), known().routeKeys)
		if key := keyNamed(start); key.TakesEntry || key.Role == routespec.Guard {
			meant = start
		}
	}
	guess := keyNamed(meant)
	// The keys that other tools have for CORS say "allow", and are no access rules.
	namesAccess := meant == "" && !strings.EqualFold(words[0], "cors") && accessWord.MatchString(text)
	if guess.Role != routespec.Guard && (namesAccess || resemblesGuard(words[0])) {
		guess = someGuard
	}
	return routeKey{Key: guess, misspelt: true}
}

// resemblesGuard reports whether a key's first word may be meant for an access rule.
func resemblesGuard(word string) bool {
	return accessWord.MatchString(word) || suggest.Closest(word, known().guardWords) != ""
}

// keyNamed returns the zero key for a name that is not known.
func keyNamed(name string) routespec.Key {
	if i := slices.Index(known().routeKeys, name); i >= 0 {
		return routespec.Keys()[i]
	}
	return routespec.Key{}
}

// readNamedKey reads NAME.KEY. Both may hold dots, so the name ends at the first word that starts a
// key, even a misspelt one: a.forwrd_auth.path must not become the path of a new route.
func readNamedKey(text string) (key routeKey) {
	words := strings.SplitN(text, ".", maxKeyWords)
	// Guessing is slow, so a key that is spelt right must get by without.
	if unnamed, _, found := routespec.Lookup(text); len(words) == 1 || found && unnamed.Role == routespec.Guard {
		return routeKey{Key: readRouteKey(text).Key, misspelt: true}
	}
	for i := 1; i < len(words); i++ {
		key = readRouteKey(strings.Join(words[i:], "."))
		key.route = strings.ToLower(strings.Join(words[:i], "."))
		if !key.misspelt || key.Role != "" && (suggest.Closest(words[i], known().sections) != "" || resemblesGuard(words[i])) {
			break
		}
	}
	return key
}
