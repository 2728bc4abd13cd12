package explain

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/model/routing"
)

func TestAMatchHidesTheValuesOfCredentialsOnly(t *testing.T) {
	for name, shown := range map[string]bool{"X-Canary": true, "X-Api-Key": false, "X-Origin-Verify": false, "X-Goog-Iap-Jwt-Assertion": false} {
		if got := Redacted(routing.Match{routing.HeaderIs(name, "sesame")}).String(); strings.Contains(got, "sesame") != shown {
			t.Errorf("a match on %s is shown as %s", name, got)
		}
	}
}
