package traefik

import (
	"testing"

	"github.com/muster/muster/internal/model/routing"
)

func TestRetryExpressions(t *testing.T) {
	for text, want := range map[string]routing.Retry{
		"IsNetworkError() && Attempts() <= 2": {Attempts: 3, Statuses: []uint32{502, 504}, On: []string{"reset"}},
		"ResponseCode() == 429":               {Attempts: 11, Statuses: []uint32{429}},
		"Attempts() < 1":                      {Attempts: 1},

		`RequestMethod() == "GET" && Attempts() < 2 && (ResponseCode() > 596 || ResponseCode() == 503)`: {
			Attempts: 2, Statuses: []uint32{503, 597, 598, 599}, Methods: []string{"GET"},
		},
	} {
		got, err := parseRetryExpression(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		}
		expectEqual(t, text, got, want)
	}
	for _, text := range []string{
		"", "Attempts()", "Attempts() < ", `Attempts() == "2"`, "Attempts() / 0 == 1", "Nope()", "IsNetworkError() < IsNetworkError()",
		"Attempts(1) == 1", "IsNetworkError() && Attempts() < 2 || ResponseCode() == 500 && Attempts() < 3",
	} {
		if step, err := parseRetryExpression(text); err == nil {
			t.Errorf("%q is taken for %+v", text, step)
		}
	}
}
