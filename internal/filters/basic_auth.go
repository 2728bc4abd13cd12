package filters

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	basicauthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/basic_auth/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// Envoy's own filter checks a route's first password if all of its hashes are SHA-1. For any other, the
// script of [authFilter] sends the credentials and the user's hash to the verifier in muster run.
const (
	basicAuthFilter = "basic_auth"
	// UserHeader is where basic auth names the user, for the filters after it. Route tables remove it.
	UserHeader = "x-muster-user"
	// hashPrefix starts the keys under which the script finds users' hashes. They are not in one table,
	// which Envoy would copy for each request.
	hashPrefix   = "hash "
	defaultRealm = "restricted"
)

func init() {
	filter := &basicauthv3.BasicAuth{Users: envoyconf.Inline("# Each route has its own."), ForwardUsernameHeader: UserHeader}
	register(routing.Kind[routing.BasicAuth]{
		Name: "basic auth", Stage: routing.AuthStage, Role: routing.Guard, Reads: "Authorization",
		AdmitsAll: keepsAllUsers, SetsHeaders: basicAuthHeaders, Predict: predictBasicAuth,
		StageOf: func(s routing.BasicAuth) routing.Stage {
			if s.AfterForwardAuth {
				return routing.ForwardAuthStage
			}
			return routing.AuthStage
		},
		Describe: func(s routing.BasicAuth) string {
			if s.Digest {
				return "ask for a password by digest auth"
			}
			return "ask for a password"
		},
	}, configureAuth, disabled(basicAuthFilter, filter))
	routespec.Register("basic_auth", (*basicAuthKeys).step)
}

// basicAuthKeys are the keys under basic_auth.
type basicAuthKeys struct {
	Users           []routing.User `yaml:"users" secret:"true"`
	UsersFile       string         `yaml:"users_file" path:"no"`
	Realm           string         `yaml:"realm"`
	UserHeader      string         `yaml:"user_header"`
	KeepCredentials bool           `yaml:"keep_credentials"`
}

func (k *basicAuthKeys) step(routespec.Scope) (routing.BasicAuth, error) {
	return routing.BasicAuth{
		Users: k.Users, UsersFile: k.UsersFile, Realm: k.Realm, RemoveHeader: !k.KeepCredentials, UserHeader: k.UserHeader,
	}, nil
}

// checkedByEnvoy returns the place of the step that Envoy's own filter checks, among steps in the order of their effect, or -1.
func checkedByEnvoy(ordered []routing.Step) int {
	for i, step := range ordered {
		if auth, isBasic := step.(routing.BasicAuth); isBasic {
			if auth.AfterForwardAuth || !lists.Every(auth.Users, routing.User.HasSHA1) {
				return -1
			}
			return i
		}
	}
	return -1
}

var quoting = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// passwordStep returns the script's step for a password, or nil if Envoy's own filter checks it. It adds to the script's other settings.
func (r *route) passwordStep(auth routing.BasicAuth, place int, byEnvoy bool, settings table) table {
	if len(auth.Users) == 0 {
		r.err = errors.Join(r.err, errors.New("basic auth has no users"))
		return nil
	}
	r.trusted = append(r.trusted, auth.UserHeader)
	challenge := `Basic realm="` + quoting.Replace(cmp.Or(auth.Realm, defaultRealm)) + `"`
	if byEnvoy {
		var file strings.Builder
		for _, u := range auth.Users {
			file.WriteString(u.Name + ":" + u.Hash + "\n")
		}
		r.enable(basicAuthFilter, &basicauthv3.BasicAuthPerRoute{Users: envoyconf.Inline(file.String())})
		settings["challenge"] = challenge
		return nil
	}
	users := fmt.Sprint(hashPrefix, place, " ")
	for _, u := range auth.Users {
		settings[users+u.Name] = u.Hash
	}
	return table{
		"kind": "password", "digest": auth.Digest, "challenge": challenge, "users": users, "decoy": auth.Users[0].Name,
		// The verifier shares its time by these. Each route of the operator's counts as a service.
		"service": url.PathEscape(r.Namespace + "/" + cmp.Or(r.Service, r.Name)), "route": url.PathEscape(r.Name),
	}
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
	kept := map[routing.User]bool{}
	for _, user := range auth.Users {
		kept[user] = true
	}
	isKept := func(u routing.User) bool { return kept[u] }
	return slices.ContainsFunc(earlier, func(other routing.BasicAuth) bool { return lists.Every(other.Users, isKept) })
}

// predictBasicAuth looks only for the presence of a password. If it tried one, the admin API would be a way to guess them.
func predictBasicAuth(auth routing.BasicAuth, request routing.Request) routing.Prediction {
	scheme := "Basic"
	if auth.Digest {
		scheme = "Digest"
	}
	if !slices.ContainsFunc(request.Header("authorization"), func(value string) bool { return strings.HasPrefix(value, scheme) }) {
		return routing.Prediction{Status: http.StatusUnauthorized, Reason: "the route asks for a password, and the request has none"}
	}
	return routing.Prediction{Assumption: "The password is taken to be right."}
}

// hiddenDigest stands in for a password's hash. It has the length that Envoy demands, and no password has it.
const hiddenDigest = "----hidden-by-the-server----"

var passwordDigest = regexp.MustCompile(`(?m):\{SHA\}.*$`)

// HidePasswords replaces the hashes in a route table, since a password can be guessed from its hash.
func HidePasswords(config *routev3.RouteConfiguration) (err error) {
	for _, host := range config.GetVirtualHosts() {
		for _, route := range host.GetRoutes() {
			err = errors.Join(err, hidePasswords(route.GetTypedPerFilterConfig()))
		}
	}
	return err
}

func hidePasswords(settings map[string]*anypb.Any) error {
	var ownErr, scriptErr error
	var own basicauthv3.BasicAuthPerRoute
	if err := settings[basicAuthFilter].UnmarshalTo(&own); err == nil && own.GetUsers().GetInlineString() != "" {
		own.Users = envoyconf.Inline(passwordDigest.ReplaceAllString(own.GetUsers().GetInlineString(), ":{SHA}"+hiddenDigest))
		settings[basicAuthFilter], ownErr = envoyconf.Pack(&own)
	}
	var script luav3.LuaPerRoute
	if err := settings[authFilter].UnmarshalTo(&script); err == nil {
		for key := range script.GetFilterContext().GetFields() {
			if strings.HasPrefix(key, hashPrefix) {
				script.FilterContext.Fields[key] = structpb.NewStringValue(hiddenDigest)
			}
		}
		settings[authFilter], scriptErr = envoyconf.Pack(&script)
	}
	return errors.Join(ownErr, scriptErr)
}
