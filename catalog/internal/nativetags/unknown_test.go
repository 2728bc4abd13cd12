package nativetags

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
)

func TestAnUnknownKeyClosesTheRoutesUnlessItResemblesAHarmlessOne(t *testing.T) {
	for tags, want := range map[string]string{
		"path=/a tcp_port=1 route.b.path=/b saml.issuer=x":               "/a Refuse; /b Refuse; :1 Refuse",
		"path=/a max_upload=1MiB":                                        "/a Refuse",
		"path=/a cors.strict=true":                                       "/a Refuse",
		"path=/a upstream_saml.key=x":                                    "/a Refuse",
		"path=/a route.b.path=/b route.b.saml.issuer=x":                  "/a; /b Refuse",
		"route.b.path=/b route.b.saml.path=/keys route.b.saml.issuer=x":  "/b Refuse; /keys Refuse",
		"path=/a route.b.saml.issuer=x":                                  "/a Refuse",
		"route.b.path=/b routes.b.saml.issuer=x":                         "/b Refuse",
		"path=/a route.saml=x":                                           "/a Refuse",
		"path=/a route.gateway=private":                                  "/a Refuse",
		"route.admin.path=/a route.admn.client_ip=10.0.0.0/8":            "/a Refuse",
		"route.admin.path=/a route.admn.gateway=private":                 "/a Refuse",
		"path=/a wieght=2 timeuot=1s check.intervall=1s upstreams.api=1": "/a",
	} {
		if got := describeRoutes(parse(tags)); got != want {
			t.Errorf("%s: the routes are %q, want %q", tags, got, want)
		}
	}
}

func TestASlipInAKeyThatSaysWhetherAndWhereToDialTakesTheInstanceOut(t *testing.T) {
	for _, text := range []string{"enabled=false", "sidecar.prot=1", "cannary=true"} {
		if got := parse(text).Unusable; got != prefix+text {
			t.Errorf("%s: the unusable tag is %q", text, got)
		}
	}
}

func TestOnlyWhatLeavesTrafficServedIsAWarning(t *testing.T) {
	for want, cases := range map[catalog.Severity][]string{
		catalog.SeverityWarning: {"weight=x", "wieght=1", "path=/a timeout=soon", "path=/a timeuot=1s", "host=a.test,a.test", "check.interval=1s", "compress=true"},
		catalog.SeverityError:   {"port=0", "path=a", "path=/a saml.issuer=x", "ip_allow=::1", "allow=", "upstream.a=x", "path=/a hots=a.test"},
	} {
		for _, tags := range cases {
			mistakes := parse(tags).Mistakes
			if len(mistakes) == 0 {
				t.Errorf("%s: there is no mistake", tags)
			}
			for _, mistake := range mistakes {
				if mistake.Severity != want {
					t.Errorf("%s: want severity %s, got %+v", tags, want, mistake)
				}
			}
		}
	}
}

func TestAKnownKeyAfterAWrongSeparatorIsAMisspelling(t *testing.T) {
	for word, want := range map[string]string{
		"muster_ip_allow=10.0.0.0/8": "/a Refuse",
		"Muster-basic_auth=u:secret": "/a Refuse",
		"muster:gateway=private":     "",
		"muster_weight=2":            "/a",
	} {
		settings := Parse([]string{"muster.path=/a", word}, "")
		if got := describeRoutes(settings); got != want || len(settings.Mistakes) == 0 || strings.Contains(fmt.Sprint(settings.Mistakes), "secret") {
			t.Errorf("%s: the routes are %q, want %q; the mistakes are %v", word, got, want, settings.Mistakes)
		}
	}
	if settings := Parse([]string{"muster_allow=api"}, ""); !settings.Restricted {
		t.Error("a misspelt allow list restricts nothing")
	}
	if IsNative("muster-version=2") || IsNative("muster-host") {
		t.Error("a user's own word is read as a tag")
	}
}
