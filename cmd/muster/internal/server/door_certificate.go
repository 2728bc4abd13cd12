package server

import (
	"crypto/tls"
	"sync/atomic"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
)

// ownCertificate is the certificate of the xDS listeners. A valid one is never replaced by one that
// has expired or has not begun.
type ownCertificate struct {
	served atomic.Pointer[tls.Certificate]
	// latest is the last content of the files that could be parsed.
	latest *tls.Certificate
}

// choose serves the latest certificate, unless only the one before it is valid. It reports a latest
// one that is not valid.
func (o *ownCertificate) choose(path string, now time.Time) []catalog.Problem {
	if o.latest == nil {
		return nil
	}
	period := func(c *tls.Certificate) error { return certfiles.CheckPeriod(c.Leaf.NotBefore, c.Leaf.NotAfter, now) }
	err := period(o.latest)
	if err == nil {
		o.served.Store(o.latest)
		return nil
	}
	problem := catalog.Problem{Subject: "xDS certificate " + path, Source: "config", Cause: err.Error(), Fix: "replace it; proxies will refuse it"}
	if served := o.served.Load(); served != nil && period(served) == nil {
		problem.Fix, problem.Severity = "replace it, or wait for it to begin; until then its last valid content stays in use", catalog.SeverityWarning
	} else {
		o.served.Store(o.latest)
	}
	return []catalog.Problem{problem}
}
