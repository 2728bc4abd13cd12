package freeze

import (
	"slices"

	"github.com/muster/muster/internal/lists"
)

// WithNarrowings is [Service] or [Fleet], given as combine, with a memory. A route whose access was narrowed during the freeze
// must not be open again once the live version lacks it, so the earlier versions that narrowed something are applied first.
//
// It returns the indexes of those that are still of use. The caller keeps them, and after them the live one if the outcome is Narrowed.
func WithNarrowings[T any](frozen T, earlier []T, live T, combine func(frozen, live T) (T, Outcome)) (served T, outcome Outcome, kept []int) {
	served, direct := combine(frozen, live)
	base := frozen
	for i, version := range earlier {
		_, then := combine(frozen, version)
		if !lists.Every(direct.lacking, func(what string) bool { return slices.Contains(then.lacking, what) }) {
			base, _ = combine(base, version)
			kept = append(kept, i)
		}
	}
	if len(kept) == 0 {
		return served, direct, nil
	}
	served, outcome = combine(base, live)
	outcome.Narrowed = direct.Narrowed
	return served, outcome, kept
}
