package filters

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const corsFilter = "cors"

func init() {
	register(routing.Kind[routing.CORS]{
		Name: "CORS", Stage: routing.CORSStage, Role: routing.Edit, Reads: "Origin", Predict: predictCORS,
		Regexes: func(s routing.CORS) []string { return s.OriginRegexes },
		Describe: func(s routing.CORS) string {
			return "allow cross-origin requests from " + strings.Join(slices.Concat(s.Origins, s.OriginRegexes), ", ")
		},
	}, configureCORS, disabled(corsFilter, &corsv3.Cors{}))
	routespec.Register("cors", (*corsKeys).step)
}

// corsKeys are the keys under cors.
type corsKeys struct {
	Origins       []string        `yaml:"origins"`
	OriginRegex   routespec.Regex `yaml:"origin_regex"`
	Methods       []string        `yaml:"methods"`
	Headers       []string        `yaml:"headers"`
	ExposeHeaders []string        `yaml:"expose_headers"`
	Credentials   bool            `yaml:"credentials"`
	MaxAge        time.Duration   `yaml:"max_age"`
}

func (k *corsKeys) step(routespec.Scope) (routing.CORS, error) {
	step := routing.CORS{
		Origins: k.Origins, Methods: k.Methods, Headers: k.Headers, ExposeHeaders: k.ExposeHeaders,
		Credentials: k.Credentials, MaxAge: k.MaxAge,
	}
	if k.OriginRegex != "" {
		step.OriginRegexes = []string{string(k.OriginRegex)}
	}
	return step, routing.Ensure(!k.Credentials || !slices.Contains(k.Origins, "*"),
		"credentials for every origin would let any site act as its visitor: list the origins")
}

func configureCORS(r *route, steps []routing.CORS) {
	cors := steps[len(steps)-1]
	policy := &corsv3.CorsPolicy{
		AllowMethods:     strings.Join(cors.Methods, ","),
		AllowHeaders:     strings.Join(cors.Headers, ","),
		ExposeHeaders:    strings.Join(cors.ExposeHeaders, ","),
		AllowCredentials: wrapperspb.Bool(cors.Credentials),
		// The service may know nothing of CORS, and would answer a preflight as if it were a request.
		ForwardNotMatchingPreflights: wrapperspb.Bool(false),
	}
	if cors.MaxAge != 0 {
		policy.MaxAge = strconv.Itoa(int(cors.MaxAge.Seconds()))
	}
	for _, origin := range cors.Origins {
		policy.AllowOriginStringMatch = append(policy.AllowOriginStringMatch, envoyconf.Exactly(origin))
	}
	for _, regex := range cors.OriginRegexes {
		policy.AllowOriginStringMatch = append(policy.AllowOriginStringMatch, envoyconf.Matching(routing.SearchPattern(regex)))
	}
	r.enable(corsFilter, policy)
}

// predictCORS answers a preflight, unless the route gives its own answer, for which Envoy skips the filter.
func predictCORS(_ routing.CORS, request routing.Request) routing.Prediction {
	hasPreflightHeaders := len(request.Header("origin")) > 0 && len(request.Header("access-control-request-method")) > 0
	if request.Method == http.MethodOptions && hasPreflightHeaders && !request.Answered {
		return routing.Prediction{Status: http.StatusOK, Reason: "the gateway answers CORS preflights itself"}
	}
	return routing.Prediction{}
}
