package filters

import (
	"cmp"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	sessionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/stateful_session/v3"
	cookiev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/stateful_session/cookie/v3"
	typehttpv3 "github.com/envoyproxy/go-control-plane/envoy/type/http/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/choice"
)

const stickyFilter = "sticky"

func init() {
	register(routing.Kind[routing.Sticky]{
		Name: "a sticky cookie", Stage: routing.RouterStage, Role: routing.Tune,
		Describe: func(s routing.Sticky) string { return "keep the client on one instance, by cookie " + s.Cookie },
	}, configureSticky, disabled(stickyFilter, &sessionv3.StatefulSession{}))
	routespec.Register("sticky", (*stickyKeys).step)
}

// stickyKeys are the keys under sticky.
type stickyKeys struct {
	Cookie   string        `yaml:"cookie"`
	Path     string        `yaml:"path"`
	Domain   string        `yaml:"domain"`
	MaxAge   time.Duration `yaml:"max_age"`
	Secure   bool          `yaml:"secure"`
	SameSite sameSite      `yaml:"same_site"`
}

// sameSite is the cookie attribute.
type sameSite string

// UnmarshalText reads a value in any case.
func (s *sameSite) UnmarshalText(text []byte) error {
	return choice.Parse(s, text, "a value of SameSite", "Lax", "Strict", "None")
}

func (k *stickyKeys) step(routespec.Scope) (routing.Sticky, error) {
	step := routing.Sticky{Cookie: k.Cookie, Path: k.Path, Domain: k.Domain, MaxAge: k.MaxAge, Secure: k.Secure, SameSite: string(k.SameSite)}
	return step, routing.Ensure(k.Cookie != "", "it needs sticky.cookie")
}

func configureSticky(r *route, steps []routing.Sticky) {
	sticky := steps[len(steps)-1]
	cookie := &typehttpv3.Cookie{Name: sticky.Cookie, Path: cmp.Or(sticky.Path, "/"), Ttl: durationpb.New(sticky.MaxAge)}
	attributes := []*typehttpv3.CookieAttribute{{Name: "Domain", Value: sticky.Domain}, {Name: "SameSite", Value: sticky.SameSite}}
	cookie.Attributes = slices.DeleteFunc(attributes, func(a *typehttpv3.CookieAttribute) bool { return a.GetValue() == "" })
	if sticky.Secure {
		cookie.Attributes = append(cookie.Attributes, &typehttpv3.CookieAttribute{Name: "Secure"})
	}
	// The step is valid, and so the cookie is.
	state := &corev3.TypedExtensionConfig{
		Name: "envoy.http.stateful_session.cookie", TypedConfig: envoyconf.MustPack(&cookiev3.CookieBasedSessionState{Cookie: cookie}),
	}
	r.enable(stickyFilter, &sessionv3.StatefulSessionPerRoute{Override: &sessionv3.StatefulSessionPerRoute_StatefulSession{
		StatefulSession: &sessionv3.StatefulSession{SessionState: state},
	}})
}
