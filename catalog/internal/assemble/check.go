package assemble

import (
	"fmt"
	"time"

	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// maxCheckTimeout bounds how long a hung instance can keep a proxy waiting. Until a new cluster's
// first checks are over, Envoy neither starts nor takes an update of any other cluster.
const maxCheckTimeout = 5 * time.Second

// limitCheck shortens a check's timeout to the limit, whichever tool's tags asked for it.
func (a *assembly) limitCheck(check routing.Check) routing.Check {
	if check.Timeout > maxCheckTimeout {
		a.report(problem.Warning(problem.Service(a.Service.Name), a.Source,
			fmt.Sprintf("its health check has a timeout of %s, and the limit is %s, since a proxy's other services wait for a first check", check.Timeout, maxCheckTimeout),
			fmt.Sprintf("set a shorter one, or leave a slow check to the catalog; until then the timeout is %s", maxCheckTimeout)))
		check.Timeout = maxCheckTimeout
	}
	return check
}

// isChecked reports whether Envoy checks the instance. One that has no check tags is left to its
// catalog, even beside others that have some.
func (a *assembly) isChecked(m member) bool {
	return m.settings.Check.Type != "" && a.result.Check.Type != ""
}

// placeCheck sets the address at which Envoy checks an instance, or says why it cannot be checked.
func (a *assembly) placeCheck(m member, l location, endpoint *merged.Endpoint) (whyNot string) {
	demand := m.settings.Check.Address
	place, err := l.dialled, error(nil)
	switch {
	case demand.Mode != "":
		place, err = address.ChooseForCheck(m.Instance, demand)
	case demand.Port.IsSet():
		place, err = l.own.WithPort(m.Instance, demand.Port, "muster.check.port")
	}
	if err == nil && place.Port == 0 {
		err = fmt.Errorf("it has no port on %s: set muster.check.port", place.Host)
	}
	if err != nil {
		whyNot = "it cannot be checked: " + err.Error()
		a.instanceProblem(m.Instance, whyNot, "correct its muster.check.* tags; until then the instance gets no traffic")
		return whyNot
	}
	endpoint.Check = place.Address
	targets, whyNot := a.dialable(m.Instance, place.Address, a.Policy.Check)
	if len(targets) == 0 {
		return "it cannot be checked: " + whyNot
	}
	// Each IP of a host name is checked on itself.
	if place.Host != l.dialled.Host {
		endpoint.CheckIP = targets[0].Addr()
	}
	return ""
}

func describeCheck(check routing.Check) string {
	text := fmt.Sprintf("%s %s every %s within %s", check.Type, check.Path, check.Interval, check.Timeout)
	if check.Elsewhere {
		text += " on a port of its own"
	}
	return text
}
