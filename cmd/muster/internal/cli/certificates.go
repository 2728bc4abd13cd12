package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/explain"
)

var certificateColours = map[explain.CertificateState]colour{
	explain.CertificateFailing: red, explain.CertificateValid: green,
	explain.CertificatePending: yellow, explain.CertificateRenewing: yellow, explain.CertificateUnused: yellow,
}

// certificates lists those of ACME, the most urgent first, with an empty line after them. With none, it returns nothing.
func (t terminal) certificates(all []explain.Certificate) string {
	if len(all) == 0 {
		return ""
	}
	shown := slices.SortedStableFunc(slices.Values(all), func(a, b explain.Certificate) int {
		byState := slices.Index(explain.CertificateStates, a.State) - slices.Index(explain.CertificateStates, b.State)
		return cmp.Or(byState, slices.Compare(a.Names, b.Names))
	})
	shown = shown[:min(len(shown), cmp.Or(t.maxProxies, len(shown)))]
	minute := func(at time.Time) string { return at.UTC().Format("2006-01-02 15:04Z") }
	list := newTable("CERTIFICATE", "GATEWAY", "RESOLVER", "STATE", "EXPIRES", "NEXT")
	for _, c := range shown {
		names, expires, next := strings.Join(c.Names[:min(len(c.Names), 2)], ", "), "", c.Reason
		if more := len(c.Names) - 2; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		if !c.NotAfter.IsZero() {
			expires = minute(c.NotAfter)
		}
		// Why an order failed is among the problems.
		if !c.RetryAt.IsZero() {
			next = "retry at " + minute(c.RetryAt)
		} else if c.State == explain.CertificateValid {
			next = "renewal at " + minute(c.RenewAt)
		}
		list.add(certificateColours[c.State], names, c.Gateway, c.Resolver, string(c.State), expires, next)
	}
	text := list.highlight(t, "STATE")
	if hidden := len(all) - len(shown); hidden > 0 {
		text += fmt.Sprintf("(and %d more)\n", hidden)
	}
	return text + "\n"
}
