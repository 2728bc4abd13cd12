package page

import (
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routespec"
)

const (
	maxTagLength = 200
	// hidden stands for what is left out of a tag.
	hidden = "…"
)

// withoutSecret returns what may be shown and searched of a tag. A tag may be for any tool, and a password looks like any other
// word, so a value is kept only if it is known to be harmless.
func withoutSecret(tag string) string {
	end := strings.IndexAny(tag, "=: ")
	if end < 0 {
		end = len(tag)
	}
	key, value := tag[:end], strings.TrimSpace(tag[min(end+1, len(tag)):])
	switch {
	case len(key) > maxTagLength || !isName(key):
		return hidden
	case value == "":
		return tag[:min(end+1, len(tag))]
	case len(tag) <= maxTagLength && isHarmless(strings.ToLower(key), value):
		return tag
	}
	return tag[:end+1] + hidden
}

var (
	// writtenWord matches words as people write them, such as passTLSClientCert or HAPROXY2, and hardly any generated token.
	writtenWord = regexp.MustCompile(`^[a-z]*([A-Z]+[a-z]{2,})*[A-Z]*\d{0,4}$`)
	hexadecimal = regexp.MustCompile(`^[\da-fA-F]+$`)
)

// isName reports whether a key, or a tag that has no value, is made of words, and has no token or address with a user in it.
func isName(text string) bool {
	const longestUnchecked, longestWord = 10, 36
	if strings.ContainsAny(text, "@?${+%") {
		return false
	}
	for word := range strings.FieldsFuncSeq(text, isPunctuation) {
		if len(word) > longestUnchecked && (len(word) > longestWord || !writtenWord.MatchString(word) || hexadecimal.MatchString(word)) {
			return false
		}
	}
	return true
}

// isPunctuation reports whether a character divides words. Tokens are ASCII, so all beyond it does.
func isPunctuation(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9')
}

var (
	// descriptiveWords are the last words of keys whose values say what something is, or where it runs.
	descriptiveWords = strings.Fields(`app application branch build cluster color colour commit component datacenter dc enable entrypoints
		env environment group host image middlewares name namespace network owner port priority project protocol region release revision role
		scheme service stage tag team tier track type version vhost weight zone`)
	// secretParts are the parts of keys whose values are hidden whatever they look like.
	secretParts = strings.Fields(`auth token key secret pass pwd cookie session sign salt hash user cred private head query jwt
		dsn cert webhook license plugin`)

	// plainValue matches lists of names, paths and addresses. It leaves no room for a URL, or for a user and a password.
	plainValue   = regexp.MustCompile(`^([\w*./, -]|:v?\d|@(file|docker|consulcatalog|nomad|internal)\b)+$`)
	versionValue = regexp.MustCompile(`^(v\d{1,4}|v?\d{1,4}(\.\d{1,4}){1,3}(-[a-z]{1,8}\.?\d{0,4})?|true|false)$`)
	// hostsAndPaths matches a rule of Traefik's that asks for nothing else.
	hostsAndPaths = regexp.MustCompile("^([()&|! ]|(Host|HostSNI|Path|PathPrefix)\\([\\w*./,` -]+\\))+$")
)

// isHarmless reports whether the value of a key in lower case is known to be no secret.
func isHarmless(key, value string) bool {
	if isOwnKey(key) {
		return plainValue.MatchString(value)
	}
	if slices.ContainsFunc(secretParts, func(part string) bool { return strings.Contains(key, part) }) {
		return false
	}
	lastWord := key[strings.LastIndexAny(key, "._-/")+1:]
	return slices.Contains(descriptiveWords, lastWord) && plainValue.MatchString(value) ||
		lastWord == "rule" && hostsAndPaths.MatchString(value) || versionValue.MatchString(value)
}

// isOwnKey reports whether a key is one of Muster's for a route or a call, and takes no secret.
func isOwnKey(key string) bool {
	key, isOwn := strings.CutPrefix(key, "muster.")
	if !isOwn {
		return false
	}
	if named, found := strings.CutPrefix(key, "route."); found {
		_, key, _ = strings.Cut(named, ".")
	}
	known, _, found := routespec.Lookup(key)
	return found && !known.Secret && !known.TakesEntry || key == "allow" || strings.HasPrefix(key, "upstream.")
}
