package filters

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

func init() {
	register(routing.Kind[routing.Mirror]{
		Name: "a mirror", Stage: routing.RouterStage, Role: routing.Tune, Calls: mirrorCall,
		Describe: func(s routing.Mirror) string {
			return fmt.Sprintf("copy %d%% of such requests to %s", s.Percent, cmp.Or(s.To.Backend.String(), s.To.Service.String()))
		},
	}, configureMirrors)
	routespec.Register("mirror", mirrorKey.step)
}

func mirrorCall(s routing.Mirror) routing.Call { return routing.Call{To: s.To, Copies: s.Copies} }

// mirrorKey is the value of the key mirror: a service, and the percentage of requests that it gets.
type mirrorKey struct {
	service string
	percent uint8
}

// UnmarshalText reads SERVICE or SERVICE:PERCENT.
func (k *mirrorKey) UnmarshalText(text []byte) error {
	service, number, hasPercent := strings.Cut(string(text), ":")
	if !hasPercent {
		number = "100"
	}
	percent, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimSpace(number), "%"), 10, 8)
	service = strings.TrimSpace(service)
	if err != nil || percent > 100 || service == "" {
		return errors.New("want SERVICE, or SERVICE:PERCENT with a whole number from 0 to 100")
	}
	*k = mirrorKey{service, uint8(percent)}
	return nil
}

func (k mirrorKey) step(scope routespec.Scope) (routing.Mirror, error) {
	service, err := scope.ServiceNamed(k.service)
	return routing.Mirror{To: routing.Destination{Service: service}, Percent: k.percent}, err
}

func configureMirrors(r *route, steps []routing.Mirror) {
	action := r.envoy.GetRoute()
	if action == nil {
		return
	}
	for _, mirror := range steps {
		action.RequestMirrorPolicies = append(action.RequestMirrorPolicies, &routev3.RouteAction_RequestMirrorPolicy{
			Cluster:         r.ClusterOf(mirrorCall(mirror)),
			RuntimeFraction: &corev3.RuntimeFractionalPercent{DefaultValue: &typev3.FractionalPercent{Numerator: uint32(mirror.Percent)}},
			// Envoy would otherwise add -shadow to the host.
			DisableShadowHostSuffixAppend: true, HostRewriteLiteral: mirror.Host,
		})
	}
}
