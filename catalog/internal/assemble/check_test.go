package assemble

import (
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// contained is an instance on a driver's network, with "http" and "admin" mapped on the host too.
func contained(words string) catalog.Instance {
	i := instance("a 172.17.0.2 80 " + words)
	i.Driver, i.Host = new(i.Address), &catalog.Address{Host: "10.0.0.100", Port: 24000}
	i.NamedPorts = map[string]catalog.NamedPort{
		"http":    {Host: *i.Host, DriverPort: 80},
		"admin":   {Host: catalog.Address{Host: "10.9.0.100", Port: 24001}, DriverPort: 9000},
		"inside":  {DriverPort: 9001},
		"outside": {Host: catalog.Address{Port: 24002}},
	}
	return i
}

func buildOne(i catalog.Instance, rules Rules) *merged.Service {
	return build(catalog.Service{Instances: []catalog.Instance{i}}, rules)
}

func TestCheckIsPlacedApartFromTraffic(t *testing.T) {
	for _, test := range []struct{ tags, check, problem string }{
		{"check.path=/ok", "172.17.0.2:80", ""},
		{"check.port=81", "172.17.0.2:81", ""},
		{"check.port=admin", "172.17.0.2:9000", ""},
		{"check.address_mode=host", "10.0.0.100:24000", ""},
		{"check.address_mode=host check.port=81", "10.0.0.100:81", ""},
		{"check.address_mode=host check.port=admin", "10.9.0.100:24001", ""},
		{"check.address_mode=host check.port=outside", "10.0.0.100:24002", ""},
		{"address_mode=host check.type=tcp", "10.0.0.100:24000", ""},
		{"address_mode=host check.port=admin", "10.9.0.100:24001", ""},
		{"address_mode=host check.address_mode=driver", "172.17.0.2:80", ""},
		{"sidecar.port=21000 check.type=tcp", "172.17.0.2:21000", ""},
		{"sidecar.port=21000 check.port=http", "172.17.0.2:80", ""},

		{"check.port=outside", "", `port "outside" has no number on the driver's network`},
		{"check.address_mode=host check.port=inside", "", `port "inside" is not mapped on the host`},
		{"check.port=amdin", "", `no port labelled "amdin", only admin, http, inside, outside`},
		{"check.type=icmp", "", "is not a type of check"},
		{"check.path=health", "", "want a path that starts with /"},
	} {
		t.Run(test.tags, func(t *testing.T) {
			service := buildOne(contained(test.tags), meshOn)
			checkProblem(t, service, test.problem)
			endpoint := service.Endpoints[0]
			if serving := len(endpoint.Dial) > 0; serving != (test.check != "") || serving && !strings.HasSuffix(endpoint.Reason, "checked by Envoy at "+test.check) {
				t.Errorf("got %+v, want a check at %q", endpoint, test.check)
			}
		})
	}
}

func TestCheckNeedsAPairThatExistsAndMayBeDialled(t *testing.T) {
	unmapped := contained("check.address_mode=host")
	unmapped.Host = nil
	linkLocal := contained("check.address_mode=host")
	linkLocal.Host.Host = "169.254.0.9"
	for want, i := range map[string]catalog.Instance{
		"muster.check.address_mode=host, but no host port is known": unmapped,
		"muster.check.address_mode=driver, but it has no driver":    instance("a 10.0.0.100 80 check.address_mode=driver"),
		"link-local": linkLocal,
	} {
		service := buildOne(i, Rules{})
		checkTraffic(t, service, want)
		checkProblem(t, service, want)
	}
}

func TestCheckDefaults(t *testing.T) {
	const interval, timeout = 5 * time.Second, 2 * time.Second
	for _, test := range []struct {
		tags    string
		want    routing.Check
		problem string
	}{
		{"check.path=/ok?a=b", routing.Check{Type: "http", Path: "/ok?a=b", Interval: interval, Timeout: timeout}, ""},
		{"check.type=HTTP check.interval=1s check.timeout=100ms", routing.Check{Type: "http", Path: "/", Interval: time.Second, Timeout: 100 * time.Millisecond}, ""},
		{"check.port=81", routing.Check{Type: "tcp", Interval: interval, Timeout: timeout, Elsewhere: true}, ""},
		{"check.type=grpc check.path=/ok", routing.Check{Type: "grpc", Interval: interval, Timeout: timeout}, "no use for muster.check.path"},
		{"check.type=tcp check.interval=5", routing.Check{Type: "tcp", Interval: interval, Timeout: timeout}, "with its unit"},
		{"check.type=tcp check.interval=1ms", routing.Check{Type: "tcp", Interval: interval, Timeout: timeout}, "from 100ms"},
		{"check.type=tcp check.timeout=5s", routing.Check{Type: "tcp", Interval: interval, Timeout: maxCheckTimeout}, ""},
		{"check.type=tcp check.timeout=5001ms", routing.Check{Type: "tcp", Interval: interval, Timeout: maxCheckTimeout}, "the limit is 5s"},
		{"check.ignore_catalog=true", routing.Check{}, "do not say what to check"},
	} {
		service := build(serviceOf("a 10.0.0.1 80 "+test.tags), Rules{})
		if checkProblem(t, service, test.problem); service.Check != test.want {
			t.Errorf("%s: got %+v, want %+v", test.tags, service.Check, test.want)
		}
	}
}

func TestIgnoreCatalogOverrulesOnlyTheServicesOwnChecks(t *testing.T) {
	own, other := catalog.Condition{Health: catalog.Critical, Reason: "own", OwnCheck: true}, catalog.Condition{Health: catalog.Critical, Reason: "other"}
	for _, test := range []struct {
		tags       string
		conditions []catalog.Condition
		want       string
	}{
		{"check.type=tcp check.ignore_catalog=true", []catalog.Condition{own}, "[10.0.0.1:80]"},
		{"check.type=tcp check.ignore_catalog=true", []catalog.Condition{own, other}, "other"},
		{"check.type=tcp", []catalog.Condition{own}, "own"},
		{"check.ignore_catalog=true", []catalog.Condition{own}, "own"},
	} {
		i := instance("a 10.0.0.1 80 " + test.tags)
		i.Conditions = test.conditions
		checkTraffic(t, buildOne(i, Rules{}), test.want)
	}
}
