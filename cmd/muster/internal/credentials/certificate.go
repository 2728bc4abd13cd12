package credentials

import (
	"crypto/tls"
	"sync/atomic"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
)

// serverCertificate is the certificate of the xDS listeners. A valid one is never replaced by one that
// has expired or has not begun.
type serverCertificate struct {
	served atomic.Pointer[tls.Certificate]
	// latest is the last content of the files that could be parsed.
	latest *tls.Certificate
}

// choose serves the latest certificate, unless only the one before it is valid. It reports a latest
// one that is not valid.
func (s *serverCertificate) choose(path string, now time.Time) []catalog.Problem {
	if s.latest == nil {
		return nil
	}
	period := func(c *tls.Certificate) error { return certfiles.CheckPeriod(c.Leaf.NotBefore, c.Leaf.NotAfter, now) }
	err := period(s.latest)
	if err == nil {
		s.served.Store(s.latest)
		return nil
	}
	problem := catalog.Problem{Subject: "xDS certificate " + path, Source: "config", Cause: err.Error()}
	problem.Fix = "replace it; proxies will refuse it"
	if served := s.served.Load(); served != nil && period(served) == nil {
		problem.Severity = catalog.SeverityWarning
		problem.Fix = "replace it, or wait for it to begin; until then its last valid content stays in use"
	} else {
		s.served.Store(s.latest)
	}
	return []catalog.Problem{problem}
}
