package nativetags

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const user = "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="

func describeRoutes(s *Settings) string {
	var routes []string
	add := func(start string, placement routing.Placement, rule routing.Rule, steps []routing.Step) {
		var matches, kinds []string
		for _, match := range rule {
			if len(match) > 0 {
				matches = append(matches, strings.TrimPrefix(match.String(), "*/"))
			}
		}
		for _, step := range steps {
			kinds = append(kinds, strings.TrimPrefix(fmt.Sprintf("%T", step), "routing."))
		}
		routes = append(routes, start+strings.Join(matches, ",")+mark(" ", kinds)+mark(" @", placement.Gateways)+mark(" #", placement.Listeners))
	}
	for _, r := range s.Routes {
		add(map[bool]string{true: "/"}[strings.HasPrefix(r.Rule[0].String(), "*/")], r.Placement, r.Rule, r.Steps)
	}
	for _, r := range s.TCPRoutes {
		add(fmt.Sprint(":", r.Port), r.Placement, r.Rule, r.Steps)
	}
	return strings.Join(routes, "; ")
}

func mark(sign string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return sign + strings.Join(names, ",")
}

var routeCases = []struct{ tags, want, mistake string }{
	{"host=B.test.,*.a.test,192.0.2.1", "*.a.test/,192.0.2.1/,b.test/", ""},
	{"host=a.test,*", "/", ""},
	{"path=/api//v1/ strip_prefix=true", "/api/v1 StripPrefix", ""},
	{"host=a.test tcp_port=5432 gateway=y,x,y listener=web", "a.test/ @x,y #web; :5432 @x,y", ""},
	{"gateway=x route.b.path=/b route.a.path=/a route.a.gateway=y", "/a @y; /b @x", ""},
	{"host=a.test route.b.path=/b route.c.tcp_port=1", "a.test/; /b; :1", ""},
	{"gateway=x listener=y", "", ""},
	{"route.api.v2.path=/a route.api.v2.cors.origins=* route.header.path=/h", "/a CORS; /h", ""},
	{"route.auth.path=/a route.auth.forward_auth.service=b route.auth.forward_auth.path=/c", "/a ForwardAuth", ""},
	{"path=/a query.v=1 query.V=2 header.a=1 header.A=2", `/a and header "a" is "2" and query parameter "V" is "2" and query parameter "v" is "1"`, ""},
	{"path=/a tcp_port=1 ip_deny=::1 compress=true", "/a AllowIPs,Compress; :1 AllowIPs", ""},

	{"host=a.test,A.test", "a.test/", "listed twice"},
	{"host=http://a.test route.b.path=/b", "/b", "is not a host"},
	{"host=a.test:80", "", "is not a host"},
	{"host=a.*.test", "", "is not a host"},
	{`host="a.test`, "", "is not a host"},
	{"host= path=/a", "", "the list is empty"},
	{"path=api tcp_port=1", ":1", "does not start with /"},
	{"path=/api/*", "", "not a plain prefix"},
	{"path=/a?b=c", "", "not a plain prefix"},
	{"path=/100%", "", "not a plain prefix"},
	{"path=/a strip_prefix=maybe", "", "the route is not served"},
	{"path=/a tcp_port=1 gateway=", "", "the list is empty"},
	{"path=/a tcp_port=0", "/a", "not a number from 1"},
	{"path=/a method=a@b", "", "not a single word"},
	{"path=/a split=other/api:1", "", "another namespace"},
	{"path=/a timeout=soon retry.attempts=500 compress=true", "/a Compress", "until then it is ignored"},
	{"strip_prefix=true", "", "no host or path beside it"},
	{"sni=a.test listener=db", ":0a.test/", "applies to no route"},
	{"route.host=a.test", "", "want muster.route.NAME.KEY"},
	{"route.a.path=/a route.a.colour=red", "/a Refuse", "unknown key"},
	{"path=/a timeuot=1s", "/a", "did you mean muster.timeout?"},

	// Serving these without the misspelt tag would expose more than was meant.
	{"hots=a.test path=/a", "", "did you mean muster.host?"},
	{"route.a.host=a.test route.a.pth=/a path=/b", "/b", "did you mean muster.route.a.path?"},
	{"gatway=private path=/a route.b.path=/b", "", "may be part of it"},
	{"gateway:private path=/a", "", "want KEY=VALUE"},
	{"route.a.host:a.test route.a.path=/a", "", "want KEY=VALUE"},
	{"routes.a.gateway=private route.a.path=/a", "", "did you mean muster.route.a.gateway?"},
	{"path=/a heders.x-env=beta", "", "did you mean muster.header.NAME?"},
	{"hots=b.test host=a.test", "a.test/", "unknown key"},

	// An access rule that cannot be honoured closes whatever it may be about.
	{"path=/a ip_allow=10.0.0.0/33", "/a Refuse", "neither an IP"},
	{"path=/a ip_allow=", "/a Refuse", "the list is empty"},
	{"path=/a ip_deny=::1 ip_denny=::2", "/a Refuse", "did you mean muster.ip_deny?"},
	{"path=/a whitelist=::1", "/a Refuse", "may be part of it"},
	{"path=/a basic_auth=" + user, "/a Refuse", "did you mean muster.basic_auth.users?"},
	{"path=/a basic_auth.users:" + user, "/a Refuse", "want KEY=VALUE"},
	{"path=/a basic_auth.users=ann:$apr1$hunter2", "/a Refuse", "htpasswd -nB"},
	{"path=/a basic_auth.users=ann:hunter2", "/a Refuse", "htpasswd -nB"},
	{"path=/a basic_auth.user_header=x", "/a Refuse", "list of users is empty"},
	{"path=/a forward_auth.service=http://a.test", "/a Refuse", "not the name of a service"},
	{"path=/a ip_allow=::1 request_headers.set.host=hunter2", "/a Refuse", "cannot be set"},
	{"path=/a request_headr.Authorization=hunter2", "/a Refuse", "may be part of it"},
	{"path=/a request_haeders.set.Origin-Id=hunter2", "", "may be part of it"},
	{"path=/a query.token=hunter2 whitelist=::1", "/a and query parameter \"token\" is \"hunter2\" Refuse", "may be part of it"},
	{"path=/a tcp_port=1 basic_auth.users=" + user, "/a BasicAuth; :1 Refuse", "a TCP route cannot honour it"},
	{"route.a.allow=web route.a.path=/a path=/b", "/b; /a Refuse", "may be part of it"},
	{"route.a.path=/a route.a.forwrd_auht.path=/check", "/a Refuse", "did you mean muster.route.a.forward_auth.path?"},
	{"routes.a.ip_allow=::1 route.a.path=/a", "/a Refuse", "did you mean muster.route.a.ip_allow?"},
	{"route.admin.path=/a route.admn.ip_allow=::1", "/a Refuse", "no route that is served applies it"},
	{"route.a.path=/a ip_allow=::1", "/a Refuse", "no route that is served applies it"},
	{"path=/a route.basic_auth.users=" + user, "/a Refuse", "no route that is served applies it"},
	{"path=/ route.a.path=/a/* route.a.ip_allow=::1", "/ Refuse", "no route that is served applies it"},
}

func TestRouteTags(t *testing.T) {
	for _, test := range routeCases {
		t.Run(test.tags, func(t *testing.T) {
			settings := parse(test.tags)
			if got := describeRoutes(settings); got != test.want {
				t.Errorf("routes are %q, want %q", got, test.want)
			}
			checkMistake(t, settings.Mistakes, test.mistake)
			if said := fmt.Sprint(settings.Mistakes); strings.Contains(said, "5en6") || strings.Contains(said, "hunter2") {
				t.Errorf("a secret shows in %s", said)
			}
		})
	}
}

func TestNoSlipInAnAccessKeyOpensARoute(t *testing.T) {
	for _, key := range routespec.Keys() {
		for i := 0; key.Role == routespec.Guard && i < len(key.Name); i++ {
			for _, slip := range []string{key.Name[:i] + key.Name[i+1:], key.Name[:i] + "q" + key.Name[i:], key.Name[:i] + "q" + key.Name[i+1:]} {
				for _, start := range []string{"", "route.a."} {
					tags := start + "path=/a " + start + slip + "=/b"
					if s := parse(tags); describeRoutes(s) != "/a Refuse" && !s.Restricted {
						t.Errorf("%s gives %q", tags, describeRoutes(s))
					}
				}
			}
		}
	}
}

func FuzzRouteTags(f *testing.F) {
	for _, test := range routeCases {
		f.Add(test.tags)
	}
	f.Fuzz(func(t *testing.T, tags string) {
		var errs []error
		settings := parse(tags)
		for _, r := range settings.Routes {
			errs = append(errs, r.Rule.Validate(), routing.ValidateSteps(r.Steps...), routing.ValidateDestinations(r.To))
		}
		for _, r := range settings.TCPRoutes {
			errs = append(errs, r.Rule.ValidateTCP(), routing.ValidateSteps(r.Steps...), routing.ValidateDestinations(r.To))
		}
		if err := cmp.Or(errs...); err != nil || slices.ContainsFunc(settings.Mistakes, func(m catalog.Problem) bool { return m.Fix == "" }) {
			t.Errorf("%v, with the mistakes %v", err, settings.Mistakes)
		}
	})
}
