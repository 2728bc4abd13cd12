package filters

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	basicauthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/basic_auth/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const (
	basicAuthFilter = "basic_auth"
	// UserHeader is where basic auth names the user, for the filters after it. Route tables remove it.
	UserHeader = "x-muster-user"
)

func init() {
	filter := &basicauthv3.BasicAuth{Users: envoyconf.Inline("# Each route has its own."), ForwardUsernameHeader: UserHeader}
	register(routing.Kind[routing.BasicAuth]{
		Name: "basic auth", Stage: routing.AuthStage, Role: routing.Guard, Once: true, Reads: "Authorization",
		AdmitsAll: keepsAllUsers, SetsHeaders: basicAuthHeaders, Predict: predictBasicAuth,
		Describe: func(routing.BasicAuth) string { return "ask for a password" },
	}, configureBasicAuth, disabled(basicAuthFilter, filter))
	routespec.Register("basic_auth", (*basicAuthKeys).step)
}

// basicAuthKeys are the keys under basic_auth.
type basicAuthKeys struct {
	Users           []routing.User `yaml:"users" secret:"true"`
	UserHeader      string         `yaml:"user_header"`
	KeepCredentials bool           `yaml:"keep_credentials"`
}

func (k *basicAuthKeys) step(routespec.Scope) (routing.BasicAuth, error) {
	return routing.BasicAuth{Users: k.Users, RemoveHeader: !k.KeepCredentials, UserHeader: k.UserHeader}, nil
}

func configureBasicAuth(r *route, steps []routing.BasicAuth) {
	var file strings.Builder
	for _, u := range steps[0].Users {
		file.WriteString(u.Name + ":{SHA}" + u.SHA1 + "\n")
	}
	r.enable(basicAuthFilter, &basicauthv3.BasicAuthPerRoute{Users: envoyconf.Inline(file.String())})
	r.trusted = append(r.trusted, steps[0].UserHeader)
}

func basicAuthHeaders(auth routing.BasicAuth) map[string]string {
	headers := map[string]string{}
	if auth.RemoveHeader {
		headers["authorization"] = ""
	}
	if auth.UserHeader != "" {
		headers[strings.ToLower(auth.UserHeader)] = "%REQ(" + UserHeader + ")%"
	}
	return headers
}

// keepsAllUsers reports whether a step has every user of an earlier one, with the same password.
func keepsAllUsers(auth routing.BasicAuth, earlier []routing.BasicAuth) bool {
	isGone := func(u routing.User) bool { return !slices.Contains(auth.Users, u) }
	return slices.ContainsFunc(earlier, func(other routing.BasicAuth) bool { return !slices.ContainsFunc(other.Users, isGone) })
}

// predictBasicAuth looks only for the presence of a password. If it tried one, the admin API would be a way to guess them.
func predictBasicAuth(_ routing.BasicAuth, request routing.Request) routing.Prediction {
	if !slices.ContainsFunc(request.Header("authorization"), func(value string) bool { return strings.HasPrefix(value, "Basic") }) {
		return routing.Prediction{Status: http.StatusUnauthorized, Reason: "the route asks for a password, and the request has none"}
	}
	return routing.Prediction{Assumption: "The password is taken to be right."}
}

// hiddenDigest stands in for a password's digest. It has the length that Envoy demands, and no password has it.
const hiddenDigest = "----hidden-by-the-server----"

var passwordDigest = regexp.MustCompile(`(?m):\{SHA\}.*$`)

// HidePasswords replaces the digests in a route table. They have no salt, so one that is seen is soon guessed.
func HidePasswords(config *routev3.RouteConfiguration) error {
	for _, host := range config.GetVirtualHosts() {
		for _, route := range host.GetRoutes() {
			var auth basicauthv3.BasicAuthPerRoute
			err := route.GetTypedPerFilterConfig()[basicAuthFilter].UnmarshalTo(&auth)
			if err != nil || auth.GetUsers().GetInlineString() == "" {
				continue
			}
			auth.Users = envoyconf.Inline(passwordDigest.ReplaceAllString(auth.GetUsers().GetInlineString(), ":{SHA}"+hiddenDigest))
			route.TypedPerFilterConfig[basicAuthFilter], err = envoyconf.Pack(&auth)
			if err != nil {
				return err
			}
		}
	}
	return nil
}
