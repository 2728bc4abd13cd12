package remote

import (
	"strings"
	"testing"
)

func TestACheckOutputIsShortAndHasNoCredentials(t *testing.T) {
	for output, want := range map[string]string{
		"dial tcp 10.0.0.1:80: connect: connection refused":                       "dial tcp 10.0.0.1:80: connect: connection refused",
		"HTTP GET http://a.test/up?t=hunter2: 503 Output: no\n db\n":              "HTTP GET http://a.test/up: 503 Output: no db",
		`Get "http://a.test/up?t=hunter2": EOF`:                                   `Get "http://a.test/up": EOF`,
		"cannot reach postgres://ann:hun@ter2@db/shop":                            "cannot reach postgres://db/shop",
		`{"api_key": "hunter2", "db": "down"} PASSWORD=hunter2`:                   `{"api_key": "…", "db": "down"} PASSWORD=…`,
		"Authorization: Bearer hunter2 was refused":                               "Authorization: … was refused",
		"postgres://ann:sword/fish@db/shop ann:swordfish@tcp(db)/shop":            "postgres://db/shop tcp(db)/shop",
		`{"password": "correct \" horse", "db": "down"} 'pwd' => 'a b'`:           `{"password": "…", "db": "down"} 'pwd' => '…'`,
		"psql --password swordfish: DB_PASS=swordfish <secret>swordfish</secret>": "psql --password … DB_PASS=… <secret>…</secret>",
		"password authentication failed for user ann":                             "password authentication failed for user ann",
		"x509: db-prod-1 refuses sk_live_4eC39HqLyjWD after 1500ms":               "x509: db-prod-1 refuses … after 1500ms",
		"no ACL for 0b7e51c2-9d3a-4f6e-8a21-5c7d9e0f1a2b":                         "no ACL for …",
		strings.Repeat("é ", 5000):                                                strings.Repeat("é ", 100) + "…",
	} {
		if got := CheckOutput(output); string(got) != want {
			t.Errorf("%.80q became %q, want %q", output, got, want)
		}
	}
}
