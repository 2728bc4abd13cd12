package page

import (
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// keptWords has the words of a row once it has been searched. An open search is repeated at each update, and working the words out
// costs more than comparing them.
type keptWords struct {
	once  sync.Once
	words []string
}

func (k *keptWords) get(list func() []string) []string {
	k.once.Do(func() { k.words = list() })
	return k.words
}

// closeness is how well a row matches a query. The lower is the better.
type closeness int

const (
	// wholeName is a row whose name is the query.
	wholeName closeness = iota
	// wholeField is one in which each word of the query is a field, as "node1" may be its node.
	wholeField
	// wholeWord is one that has each between other characters than letters and digits, as "node1.dc1" has "node1".
	wholeWord
	// partOfWord is one that has each somewhere, as "node10" has "node1".
	partOfWord
	noMatch
)

// search returns the rows that have every word of the query, in any case. The closer matches come first, and rows keep
// their order otherwise.
func search[T interface{ words() []string }](all []T, query string) []T {
	wanted := strings.Fields(strings.ToLower(query))
	if len(wanted) == 0 {
		return all
	}
	var found [noMatch][]T
	for _, r := range all {
		if c := compare(r.words(), wanted); c != noMatch {
			found[c] = append(found[c], r)
		}
	}
	return slices.Concat(found[:]...)
}

// compare says how well the fields of a row, of which the first is its name, match some words in lower case.
func compare(fields, wanted []string) closeness {
	if strings.EqualFold(fields[0], strings.Join(wanted, " ")) {
		return wholeName
	}
	text, worst := "\n"+strings.ToLower(strings.Join(fields, "\n"))+"\n", wholeField
	for _, word := range wanted {
		switch {
		case !strings.Contains(text, word):
			return noMatch
		case strings.Contains(text, "\n"+word+"\n"):
		case hasWord(text, word):
			worst = max(worst, wholeWord)
		default:
			worst = partOfWord
		}
	}
	return worst
}

// hasWord reports whether a text has a word with no letter or digit next to it.
func hasWord(text, word string) bool {
	joins := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	for from := 0; ; from++ {
		i := strings.Index(text[from:], word)
		if i < 0 {
			return false
		}
		from += i
		if !joins(utf8.DecodeLastRuneInString(text[:from])) && !joins(utf8.DecodeRuneInString(text[from+len(word):])) {
			return true
		}
	}
}
