// Package xdstoken says how a proxy's token travels.
package xdstoken

import "strings"

// Header is the one that Consul's bootstraps use, and so Muster's too.
const Header = "x-consul-token"

// IsWord reports whether a text is one word of ASCII, as every token must be.
func IsWord(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}
