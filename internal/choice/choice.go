// Package choice reads one of a few words.
package choice

import (
	"fmt"
	"strings"
)

// Parse disregards case, and space around the word. The noun has its article.
func Parse[T ~string](into *T, text []byte, noun string, choices ...T) error {
	names := make([]string, len(choices))
	for i, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(string(text)), string(choice)) {
			*into = choice
			return nil
		}
		names[i] = string(choice)
	}
	const shown = 60
	given := string(text)
	if runes := []rune(given); len(runes) > shown {
		given = string(runes[:shown]) + "…"
	}
	return fmt.Errorf("%q is not %s: want one of %s", given, noun, strings.Join(names, ", "))
}
