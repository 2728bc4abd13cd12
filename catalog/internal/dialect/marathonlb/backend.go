package marathonlb

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/routing"
)

// unchecked is the index of the checked port where no label names one, so that only Marathon's own verdicts count.
const unchecked = -1

const checkIndexName = "BACKEND_HEALTHCHECK_PORT_INDEX"

func (p *port) membership(checked int) dialect.Membership {
	m := dialect.Membership{Backend: routing.Backend{Name: p.backend()}}
	m.Address.Port, m.Upstream.Balance = p.portAt(p.index), p.balance()
	if checked == unchecked {
		return m
	}
	check, err := p.check(checked)
	if err != nil {
		p.Warn(p.key(checkIndexName), err, "give the app a TCP or HTTP health check on one of the two ports; until then it is ignored")
		return m
	}
	m.Upstream.Check = check
	if check.Elsewhere {
		m.CheckPort = p.portAt(checked)
	}
	return m
}

func (a *app) portAt(index int) address.Port {
	if a.notMarathon {
		return address.Port{}
	}
	return address.Port{Label: "index." + strconv.Itoa(index)}
}

func (p *port) balance() routing.Balance {
	switch l := p.label("BALANCE"); l.value {
	case "", "roundrobin", "static-rr":
	case "leastconn":
		p.Warn(l.key, errors.New("the less busy of two tasks that are picked at random is chosen, not the least busy of all"), "write roundrobin, if the load must be even")
		return routing.LeastRequest
	case "random":
		return routing.Random
	case "source":
		return routing.ByClientIP
	default:
		p.Warn(l.key, fmt.Errorf("balancing by %.80q is not supported", l.value), "write roundrobin, leastconn, random or source; until then it is roundrobin")
	}
	return routing.RoundRobin
}

func (p *port) checkedIndex() int {
	l := p.label(checkIndexName)
	if !l.isSet() {
		return unchecked
	}
	index, err := strconv.Atoi(l.value)
	if err != nil || index < 0 || index >= len(p.declared) || p.declared[index].UDP {
		p.Warn(l.key, fmt.Errorf("%.80q is not the index of a TCP port", l.value), "count the ports from 0; until then it is ignored")
		return unchecked
	}
	return index
}

// check returns an Envoy check that repeats Marathon's check of this port, or else of the checked one.
func (p *port) check(checked int) (routing.Check, error) {
	model := cmp.Or(p.Check, p.declared[checked].Check)
	if model.Protocol == "" {
		return routing.Check{}, fmt.Errorf("there is no health check to repeat on port %d", checked)
	}
	// The defaults are Marathon's.
	check := routing.Check{
		Type: routing.TCPCheck, Elsewhere: checked != p.index,
		Interval: cmp.Or(model.Interval, time.Minute), Timeout: cmp.Or(model.Timeout, 20*time.Second),
	}
	if p.http && strings.Contains(model.Protocol, "HTTP") {
		check.Type, check.Path, check.AcceptRedirects = routing.HTTPCheck, "/"+strings.TrimPrefix(model.Path, "/"), true
		if strings.HasSuffix(model.Protocol, "HTTPS") {
			check.TLS = routing.CheckOverTLS
		}
	}
	return check, routing.Upstream{Check: check}.Validate()
}
