package routetable

import (
	"cmp"

	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// bodyLimit is the lowest limit of some steps on a request's body, and 0 for none.
func bodyLimit(steps []routing.Step) (most int64) {
	for _, limit := range routing.StepsOf[routing.LimitBody](steps) {
		most = min(cmp.Or(most, limit.Max), limit.Max)
	}
	return most
}

func bodySettings(most int64) *luav3.LuaPerRoute {
	return &luav3.LuaPerRoute{FilterContext: &structpb.Struct{Fields: scriptFields{"max": structpb.NewNumberValue(float64(most))}}}
}

// bodyBuffer makes room for the script to read a body of unknown length, and is nil without a limit.
// Envoy answers 413 itself once the buffer is full.
func bodyBuffer(steps []routing.Step) *wrapperspb.UInt64Value {
	most := bodyLimit(steps)
	if most <= 0 {
		return nil
	}
	return wrapperspb.UInt64(uint64(min(max(most, translate.RetryBuffer), routing.MaxBufferedBody)))
}
