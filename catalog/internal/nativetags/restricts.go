package nativetags

import "github.com/muster/muster/internal/text/suggest"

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
