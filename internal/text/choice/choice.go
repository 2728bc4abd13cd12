// Package choice reads one of a few words.
package choice

import (
	"encoding"
	"fmt"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/lists"
)

// Parse sets into to the choice that the text names, in any case and with any space around it. The noun, with its
// article, says in the error what was wanted.
func Parse[T ~string](into *T, text []byte, noun string, choices ...T) error {
	names := make([]string, len(choices))
	for i, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(string(text)), string(choice)) {
			*into = choice
			return nil
		}
		names[i] = string(choice)
	}
	return fmt.Errorf("%s is not %s: want one of %s", Quote(string(text)), noun, strings.Join(names, ", "))
}

// ParseAll reads a list of words by their type's UnmarshalText, and leaves out repeats.
func ParseAll[T comparable, P interface {
	*T
	encoding.TextUnmarshaler
}](words []string) (all []T, err error) {
	for _, word := range words {
		var value T
		if err := P(&value).UnmarshalText([]byte(word)); err != nil {
			return nil, err
		}
		all = lists.AppendNew(all, value)
	}
	return all, nil
}

// Quote shows a value that was refused, cut short if it is long.
func Quote(text string) string {
	const shown = 60
	if runes := []rune(text); len(runes) > shown {
		text = string(runes[:shown]) + "…"
	}
	return strconv.Quote(text)
}
