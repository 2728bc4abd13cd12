package remote

import (
	"strings"
	"testing"
)

func TestACheckOutputIsShortAndHasNoCredentials(t *testing.T) {
	for output, want := range map[string]string{
		"dial tcp 10.0.0.1:80: connect: connection refused":          "dial tcp 10.0.0.1:80: connect: connection refused",
		"HTTP GET http://a.test/up?t=hunter2: 503 Output: no\n db\n": "HTTP GET http://a.test/up: 503 Output: no db",
		`Get "http://a.test/up?t=hunter2": EOF`:                      `Get "http://a.test/up": EOF`,
		"cannot reach postgres://ann:hun@ter2@db/shop":               "cannot reach postgres://db/shop",
		`{"api_key": "hunter2", "db": "down"} PASSWORD=hunter2`:      `{"api_key": "…", "db": "down"} PASSWORD=…`,
		"Authorization: Bearer hunter2 was refused":                  "Authorization: … was refused",
		strings.Repeat("é ", 5000):                                   strings.Repeat("é ", 100) + "…",
	} {
		if got := CheckOutput(output); got != want {
			t.Errorf("%.80q became %q, want %q", output, got, want)
		}
	}
}
