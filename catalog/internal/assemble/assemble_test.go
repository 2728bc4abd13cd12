package assemble

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/internal/model/merged"
)

var answers = map[string]dns.Answer{
	"two.test":   {IPs: []netip.Addr{netip.MustParseAddr("10.0.1.1"), netip.MustParseAddr("10.0.1.2")}},
	"v6.test":    {IPs: []netip.Addr{netip.MustParseAddr("fd00::6")}},
	"local.test": {IPs: []netip.Addr{netip.MustParseAddr("127.0.0.1")}},
	"stale.test": {IPs: []netip.Addr{netip.MustParseAddr("10.0.1.3")}, Failure: "no such host"},
	"gone.test":  {Failure: "no such host"},
}

var meshOn = Rules{PlaintextMesh: true}

func build(service catalog.Service, rules Rules) *merged.Service {
	service.Name = catalog.ParseServiceName("api", "")
	return Service(Input{Service: &service, Source: "test", Resolve: func(host string) dns.Answer { return answers[host] }}, rules)
}

// instance reads "ID HOST PORT", followed by health states and by tags that lack their prefix.
func instance(text string) catalog.Instance {
	i := catalog.Instance{Node: catalog.Node{Name: "n1", Address: "10.0.0.100"}}
	if _, err := fmt.Sscan(text, &i.ID, &i.Address.Host, &i.Address.Port); err != nil {
		panic(err)
	}
	for _, word := range strings.Fields(text)[3:] {
		if strings.Contains(word, "=") {
			i.Tags = append(i.Tags, "muster."+word)
		} else {
			i.Conditions = append(i.Conditions, catalog.Condition{Health: catalog.Health(word)})
		}
	}
	return i
}

func serviceOf(instances ...string) (service catalog.Service) {
	for _, text := range instances {
		service.Instances = append(service.Instances, instance(text))
	}
	return service
}

// checkTraffic compares each endpoint with "[ADDRESSES] WEIGHT", or with a part of why it has none.
func checkTraffic(t *testing.T, service *merged.Service, want ...string) {
	t.Helper()
	var got []string
	for _, e := range service.Endpoints {
		if len(e.Dial) > 0 {
			got = append(got, fmt.Sprint(e.Dial, e.Weight))
		} else {
			got = append(got, e.Reason)
		}
	}
	if !slices.EqualFunc(got, want, strings.Contains) {
		t.Errorf("traffic is %q, want %q", got, want)
	}
}

// checkProblem wants one problem that holds the text, or none if the text is empty.
func checkProblem(t *testing.T, service *merged.Service, want string) {
	t.Helper()
	if len(service.Problems) != min(len(want), 1) || !strings.Contains(fmt.Sprint(service.Problems), want) {
		t.Errorf("problems are %v, want %q", service.Problems, want)
	}
}

func TestVerdictOnOneInstanceHarmsNoOther(t *testing.T) {
	for _, test := range []struct{ instance, traffic, problem string }{
		{"b 10.0.0.2 80", "[10.0.0.2:80] 1", ""},
		{"b fd00::5 80 warning", "[[fd00::5]:80] 1", ""},
		{"b 10.0.0.2 80 critical warning", "its health is critical", ""},
		{"b 10.0.0.2 80 critical maintenance", "its health is maintenance", ""},
		{"b 10.0.0.2 80 unheard-of", "its health is critical", ""},
		{"b 10.0.0.2 0 enable=false", "left out", ""},
		{"b 10.0.0.2 80 weight=x", "[10.0.0.2:80] 1", `service api test tag "muster.weight=x"`},
		{"b 10.0.0.2 80 port=8x", "cannot be read", "muster.port=8x"},
		{"b 10.0.0.2 80 port=x", "no port labels", `muster.port: "x" is not a number`},
		{"b 10.0.0.2 0", "port 0", "service api, instance b on n1 test it is registered with port 0"},
		{"b 10.0.0.2 0 upstream.db=1", "port 0", ""},
		{"b 10.0.0.2 0 port=81", "[10.0.0.2:81] 1", ""},
		{"b a/b 80", "neither an IP nor a host name", "neither an IP nor a host name"},
		{"b 127.0.0.1 80", "loopback", "address refused"},
		{"b 10.0.0.1 80", "same address as instance a", ""},
		{"b two.test 80", "[10.0.1.1:80 10.0.1.2:80] 1", ""},
		{"b local.test 80", "loopback", "address refused"},
		{"b stale.test 80", "[10.0.1.3:80] 1", "the last answer stays in use"},
		{"b gone.test 80", "does not resolve", "it is not dialled"},
		{"b pending.test 80", "looking up pending.test", ""},
	} {
		t.Run(test.instance, func(t *testing.T) {
			service := build(serviceOf(test.instance, "a 10.0.0.1 80"), Rules{})
			checkTraffic(t, service, "[10.0.0.1:80] 1", test.traffic)
			checkProblem(t, service, test.problem)
		})
	}
}

func TestWeights(t *testing.T) {
	for _, test := range []struct {
		words            string
		passing, warning uint16
		want             uint32
	}{
		{"", 10, 2, 10},
		{"warning", 10, 2, 2},
		{"warning", 10, 0, 0},
		{"weight=50", 10, 2, 50},
		{"weight=50 warning", 10, 2, 10},
		{"weight=1 warning", 10, 2, 1},
		{"weight=0", 10, 2, 0},
		{"weight=0 warning", 10, 2, 0},
		{"weight=65535 warning", 1, 65535, 65535},
	} {
		service := serviceOf("a 10.0.0.1 80 " + test.words)
		service.Instances[0].Weights = &catalog.Weights{Passing: test.passing, Warning: test.warning}
		if got := build(service, Rules{}).Endpoints[0]; got.Weight != test.want || (len(got.Dial) > 0) != (test.want > 0) {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}

func TestIDIsUniqueWithinANode(t *testing.T) {
	registered := serviceOf("a 10.0.0.1 80", "a 10.0.0.2 80", "a 10.0.0.3 80")
	registered.Instances[2].Node.Name = "n2"
	service := build(registered, Rules{})
	checkTraffic(t, service, "[10.0.0.1:80]", "[10.0.0.3:80]")
	checkProblem(t, service, "already in use")
}

func TestInstancesVoteOnRoutesAndProtocol(t *testing.T) {
	for name, test := range map[string]struct {
		words         []string
		want, problem string
	}{
		"majority":             {[]string{"path=/x", "path=/y", "path=/y"}, "*/y", `"muster.path=/y" is used, "muster.path=/x" is not`},
		"tie goes to first ID": {[]string{"path=/y", "path=/x"}, "*/y", "disagree on the route"},
		"health has no say":    {[]string{"path=/x", "path=/y critical", "path=/y critical"}, "*/y", "disagree"},
		"disabled has no vote": {[]string{"path=/x enable=false", "path=/y"}, "*/y", ""},
		"silence is no vote":   {[]string{"", "", "path=/y"}, "*/y", ""},
		"spellings agree":      {[]string{"host=a.test,b.test", "host=B.test,A.test"}, "a.test/ b.test/", ""},
		"names add up":         {[]string{"route.b.path=/b", "route.a.path=/a"}, "*/a */b", ""},
		"ports add up":         {[]string{"tcp_port=2", "tcp_port=1"}, "1[] 2[]", ""},
		"fleets of one port":   {[]string{"tcp_port=1 gateway=x", "tcp_port=1"}, "1[x]", "disagree on the TCP route"},
		"protocol":             {[]string{"protocol=tcp", "protocol=grpc", "protocol=grpc"}, "grpc", "disagree on the protocol"},
	} {
		t.Run(name, func(t *testing.T) {
			var instances []string
			for i, words := range test.words {
				instances = append(instances, fmt.Sprintf("i%d 10.0.0.1 8%d %s", i, i, words))
			}
			service := build(serviceOf(instances...), Rules{})
			got := strings.Fields(string(service.Protocol))
			for _, route := range service.Routes {
				for _, match := range route.Rule {
					got = append(got, match.String())
				}
			}
			for _, route := range service.TCPRoutes {
				got = append(got, fmt.Sprintf("%d%s", route.Port, route.Gateways))
			}
			if strings.Join(got, " ") != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			checkProblem(t, service, test.problem)
		})
	}
}

func TestServiceTagsHoldWithoutInstancesAndYieldToThem(t *testing.T) {
	for want, service := range map[string]catalog.Service{"/service": {}, "/own": serviceOf("a 10.0.0.1 80 path=/own")} {
		service.Tags = []string{"muster.path=/service"}
		if routes := build(service, Rules{}).Routes; len(routes) != 1 || routes[0].Rule[0].String() != "*"+want {
			t.Errorf("routes are %+v, want %s", routes, want)
		}
	}
}

func TestSeniorityIsThatOfTheOldestEnabledInstance(t *testing.T) {
	service := serviceOf("a 10.0.0.1 1", "b 10.0.0.1 2 critical", "c 10.0.0.1 3", "d 10.0.0.1 4 enable=false")
	for i, sequence := range []uint64{9, 5, 0, 1} {
		service.Instances[i].Sequence = sequence
	}
	if got := build(service, Rules{}).Seniority.Sequence; got != 5 {
		t.Errorf("sequence is %d, want 5", got)
	}
}
