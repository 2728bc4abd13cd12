package filters

import (
	"net/http"
	"slices"

	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

const loopFilter = "denied_loop"

func init() {
	register(routing.Kind[routing.DenyLoop]{
		Name: "a mark against loops", Stage: routing.AddressStage, Role: routing.Tune, Once: true, Predict: predictLoop,
		Describe: func(routing.DenyLoop) string { return "refuse a request that has been here before" },
	}, configureLoop, disabled(loopFilter, &faultv3.HTTPFault{}))
}

func configureLoop(r *route, steps []routing.DenyLoop) {
	s := steps[0]
	r.enable(loopFilter, answering(http.StatusBadRequest, headerFits(s.Header, envoyconf.Exactly(s.Mark))))
	r.envoy.RequestHeadersToAdd = append(r.envoy.RequestHeadersToAdd, envoyconf.Overwriting(s.Header, s.Mark))
}

func predictLoop(s routing.DenyLoop, request routing.Request) routing.Prediction {
	if slices.Equal(request.Header(s.Header), []string{s.Mark}) {
		return routing.Prediction{Status: http.StatusBadRequest, Reason: "it has passed this route before"}
	}
	return routing.Prediction{}
}
