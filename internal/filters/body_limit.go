package filters

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const bodyFilter = "body_limit"

func init() {
	register(routing.Kind[routing.LimitBody]{
		Name: "a limit on the body", Stage: routing.BodyStage, Role: routing.Edit, Predict: predictBodyLimit,
		Describe: func(s routing.LimitBody) string { return fmt.Sprintf("refuse a body of more than %d bytes", s.Max) },
	}, configureBodyLimits, script(bodyFilter))
	routespec.Register("max_body", func(most *byteSize, _ routespec.Scope) (routing.LimitBody, error) {
		return routing.LimitBody{Max: int64(*most)}, nil
	})
}

// byteSize is a number of bytes.
type byteSize int64

// UnmarshalText reads a number with any unit, such as 10MB or 512KiB.
func (s *byteSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	// The parser drops commas, and would read 1,5MB as 15 MB.
	if err != nil || size == 0 || size > math.MaxInt64 || slices.Contains(text, ',') {
		return fmt.Errorf("%.40q is not a size above 0, such as 10MB or 512KiB", text)
	}
	*s = byteSize(size)
	return nil
}

func configureBodyLimits(r *route, limits []routing.LimitBody) {
	lowest := slices.MinFunc(limits, func(a, b routing.LimitBody) int { return cmp.Compare(a.Max, b.Max) }).Max
	r.enableScript(bodyFilter, table{"max": lowest})
	r.reserveBuffer(lowest)
}

// reserveBuffer gives a script room to read a body of some size, up to [routing.MaxBufferedBody]. Once the buffer is full, Envoy
// answers by itself: 413 for a request's body, and 500 for a response's.
func (r *route) reserveBuffer(size int64) {
	room := uint64(min(max(size, r.BodyBuffer), routing.MaxBufferedBody)) //nolint:gosec // It is above 0.
	r.envoy.RequestBodyBufferLimit = wrapperspb.UInt64(max(room, r.envoy.GetRequestBodyBufferLimit().GetValue()))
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
