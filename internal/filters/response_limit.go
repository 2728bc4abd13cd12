package filters

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/routing"
)

const responseLimitFilter = "response_limit"

func init() {
	register(routing.Kind[routing.LimitResponse]{
		Name: "a limit on the response", Stage: routing.BodyStage, Role: routing.Edit,
		Describe: func(s routing.LimitResponse) string {
			return fmt.Sprintf("refuse a response of more than %d bytes", s.Max)
		},
	}, configureResponseLimits, script(responseLimitFilter))
}

func configureResponseLimits(r *route, limits []routing.LimitResponse) {
	lowest := slices.MinFunc(limits, func(a, b routing.LimitResponse) int { return cmp.Compare(a.Max, b.Max) }).Max
	r.enableScript(responseLimitFilter, table{"max": lowest, "kept_headers": responseHeadersOf(r.steps)})
	r.reserveBuffer(lowest)
}
