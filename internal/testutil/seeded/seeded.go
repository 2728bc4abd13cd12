// Package seeded makes property tests repeatable.
package seeded

import (
	"cmp"
	"flag"
	"os"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// The seed is 1, or else that in PROPERTY_SEED, where 0 draws a new one for each property. Flags are
// parsed after this, so -rapid.seed overrides both.
func init() {
	for name, value := range map[string]string{"rapid.seed": cmp.Or(os.Getenv("PROPERTY_SEED"), "1"), "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// CheckFewer is [Check] for a costly property, with so many cases unless -rapid.checks is given. The test must not be parallel.
func CheckFewer(t *testing.T, cases int, property func(*rapid.T)) {
	t.Helper()
	if checks := flag.Lookup("rapid.checks"); checks.Value.String() == checks.DefValue {
		// Both are numbers.
		_ = checks.Value.Set(strconv.Itoa(cases))
		defer func() { _ = checks.Value.Set(checks.DefValue) }()
	}
	rapid.Check(t, property)
}

// Check is [rapid.Check] with that seed.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}
