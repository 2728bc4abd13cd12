// Package suggest finds the word that someone probably meant.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

var separators = strings.NewReplacer("_", "", "-", "")

// Closest returns the candidate that word looks like a misspelling of, or "" if there is none.
func Closest(word string, candidates []string) string {
	word = fold(word)
	best, bestDistance := "", max(2, len(word)/3)+1
	for _, candidate := range candidates {
		folded := fold(candidate)
		if len(word) > 2*len(folded)+2 {
			continue
		}
		distance := levenshtein.ComputeDistance(word, folded)
		switch {
		case distance == 2 && swapped(word, folded):
			distance = 1
		case len(word) >= 4 && strings.HasPrefix(folded, word):
			distance = min(distance, 2)
		}
		// Two edits turn any very short word into any other.
		if distance < bestDistance && 2*distance < len(folded) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// Fix returns the advice for an unknown word: the candidate that may be meant, as a question, or else otherwise.
func Fix(word string, candidates []string, otherwise string) string {
	if meant := Closest(word, candidates); meant != "" {
		return fmt.Sprintf("did you mean %q?", meant)
	}
	return otherwise
}

// fold removes the differences of case, spacing and separators.
func fold(word string) string {
	return separators.Replace(strings.ToLower(strings.TrimSpace(word)))
}

// swapped reports whether the words differ by an exchange of two neighbouring letters.
func swapped(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := 0; i+1 < len(a); i++ {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
}
