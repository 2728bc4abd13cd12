package filters

import (
	"cmp"
	_ "embed" // The script.
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

const bodyFilter = "body_limit"

//go:embed body_limit.lua
var bodyScript string

func init() {
	register(entry[routing.LimitBody]{
		Kind: routing.Kind[routing.LimitBody]{
			Name: "a limit on the body", Stage: routing.BodyStage, Role: routing.Edit,
			Describe: func(s routing.LimitBody) string { return fmt.Sprintf("refuse a body of more than %d bytes", s.Max) },
			Predict:  predictBodyLimit,
		},
		chain:     []*hcmv3.HttpFilter{disabled(bodyFilter, envoyconf.Script(bodyScript))},
		configure: configureBodyLimits,
	})
}

func configureBodyLimits(r *route, limits []routing.LimitBody) {
	lowest := slices.MinFunc(limits, func(a, b routing.LimitBody) int { return cmp.Compare(a.Max, b.Max) }).Max
	r.enable(bodyFilter, scriptSettings(fields{"max": structpb.NewNumberValue(float64(lowest))}))
	// The script needs room to read a body of unknown length. Envoy answers 413 itself once the buffer is full.
	buffer := min(max(lowest, r.BodyBuffer), routing.MaxBufferedBody)
	r.envoy.RequestBodyBufferLimit = wrapperspb.UInt64(uint64(buffer)) //nolint:gosec // A valid limit is above 0.
}

// predictBodyLimit takes a request with no Content-Length to have no body.
func predictBodyLimit(limit routing.LimitBody, request routing.Request) routing.Prediction {
	length, _ := strconv.ParseInt(strings.Join(request.Header("content-length"), ""), 10, 64)
	if length <= limit.Max {
		return routing.Prediction{}
	}
	reason := fmt.Sprintf("its body has more than the route's limit of %d bytes", limit.Max)
	return routing.Prediction{Status: http.StatusRequestEntityTooLarge, Reason: reason}
}
