package credentials

import (
	"testing"

	"github.com/muster/muster/internal/files/statefile/statefiletest"
)

// The sample is a released format: never make it again.
func TestVersion1OfTheCredentialsOpensWhole(t *testing.T) {
	statefiletest.Check(t, stateIn("testdata"), 15)
}
