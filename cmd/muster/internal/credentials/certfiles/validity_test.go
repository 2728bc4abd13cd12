package certfiles

import (
	"crypto/elliptic"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/cmd/muster/internal/config"
)

func TestNamesPassToTheCertificateThatIsValid(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SSL_CERT_FILE", "absent")
	start := time.Now().Add(time.Hour).Truncate(time.Second)
	day := func(n int) time.Time { return start.AddDate(0, 0, n) }
	dated := func(from, to int, host string) string {
		chain, key := issue(onCurve(elliptic.P256()), x509.Certificate{DNSNames: []string{host}, NotBefore: day(from), NotAfter: day(to)})
		return chain + key
	}
	var memory Memory
	for _, step := range []struct {
		what  string
		now   time.Time
		files map[string]string
		// served has the default first, each with its names and its last day.
		served, problems string
	}{
		{
			"one has not begun", day(1), map[string]string{"a.pem": dated(0, 10, "a.test"), "b.pem": dated(5, 20, "a.test"), "c.pem": dated(0, 30, "*.test")},
			"a[a.test]10 b[]20 c[*.test]30", "",
		},
		{"it begins", day(5), nil, "a[a.test]10 b[a.test]20 c[*.test]30", ""},
		{"the default is about to end", day(10).Add(-time.Second), nil, "b[a.test]20 a[]10 c[*.test]30", ""},
		{"it has ended", day(11), nil, "b[a.test]20 a[]10 c[*.test]30", "a.pem warning"},
		{"only the wildcard is left", day(21), map[string]string{"a.pem": ""}, "c[*.test]30 a[]10 b[]20", "a.pem warning, b.pem warning"},
		{"it is overwritten early", day(22), map[string]string{"c.pem": dated(25, 40, "*.test")}, "c[*.test]30 b[]20", "c.pem warning, b.pem warning"},
		{"its new content begins", day(25), nil, "c[*.test]40 b[]20", "b.pem warning"},
		{"none is valid", day(41), nil, "b[a.test]20 c[*.test]40", "b.pem error, c.pem error"},
	} {
		write(t, step.files)
		reading := memory.Read(fleetWith(config.Certificate{Folder: "."}), step.now)
		var served, problems []string
		for _, c := range reading.Fleets[0].Certificates {
			served = append(served, fmt.Sprintf("%s%v%.0f", strings.TrimSuffix(filepath.Base(c.Name), ".pem"), c.Hosts, c.NotAfter.Sub(start).Hours()/24))
		}
		for _, problem := range reading.Problems {
			problems = append(problems, fmt.Sprint(strings.TrimPrefix(problem.Subject, "certificate "), " ", problem.Severity))
		}
		if strings.Join(served, " ") != step.served || strings.Join(problems, ", ") != step.problems {
			t.Errorf("%s: got %q and the problems %q; want %q and %q", step.what, served, problems, step.served, step.problems)
		}
	}
}
