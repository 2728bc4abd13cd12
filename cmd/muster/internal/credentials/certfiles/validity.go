package certfiles

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
)

// expiryLead is how long before its end a certificate gives way to another. It covers the interval
// between two readings, and the push to the gateways.
const expiryLead = 5 * time.Second

// CheckPeriod says why a certificate is not valid now. It returns nil if it is.
func CheckPeriod(notBefore, notAfter, now time.Time) error {
	switch {
	case now.After(notAfter):
		return fmt.Errorf("it expired at %s", notAfter.UTC().Format(time.RFC3339))
	case now.Before(notBefore):
		return fmt.Errorf("it is not valid before %s", notBefore.UTC().Format(time.RFC3339))
	}
	return nil
}

// usable reports whether a certificate is valid now, and not about to expire.
func (r *reader) usable(c fleet.Certificate) bool {
	return CheckPeriod(c.NotBefore, c.NotAfter.Add(-expiryLead), r.now) == nil
}

// preferValid takes from each certificate that is not usable the names that a usable one covers, and
// its place as the default, which is the first. It stays in the list, so that its connections stay open.
func (r *reader) preferValid(all []fleet.Certificate) []fleet.Certificate {
	usableFor := map[string]int{}
	for i, c := range all {
		if r.usable(c) {
			for _, host := range c.Hosts {
				usableFor[host] = i
			}
		}
	}
	coveredBy := func(host string) (index int, found bool) {
		index, found = usableFor[host]
		if !found {
			_, domain, _ := strings.Cut(host, ".")
			index, found = usableFor["*."+domain]
		}
		return index, found
	}
	newDefault := max(0, slices.IndexFunc(all, r.usable))
	for i, c := range all {
		if r.usable(c) {
			continue
		}
		all[i].Hosts = nil
		for _, host := range c.Hosts {
			if other, found := coveredBy(host); !found {
				all[i].Hosts = append(all[i].Hosts, host)
			} else if i == 0 {
				newDefault = other
			}
		}
		// A default with no name is there for the clients that send none.
		onlyNameless := i == 0 && len(c.Hosts) == 0 && (newDefault == 0 || len(all[newDefault].Hosts) > 0)
		r.reportPeriod(c, len(all[i].Hosts) > 0 || onlyNameless)
	}
	if newDefault > 0 {
		all[0], all[newDefault] = all[newDefault], all[0]
	}
	return all
}

// reportPeriod reports a certificate that is not valid. One that waits for its turn is no problem.
func (r *reader) reportPeriod(c fleet.Certificate, needed bool) {
	switch err := CheckPeriod(c.NotBefore, c.NotAfter, r.now); {
	case err == nil:
	case needed:
		r.report(catalog.SeverityError, "certificate "+c.Name, err,
			"put a valid one in its place; until then clients refuse the names that no other certificate has")
	case r.now.After(c.NotAfter):
		r.report(catalog.SeverityWarning, "certificate "+c.Name, err, "renew or remove it; valid certificates are served in its place")
	}
}
