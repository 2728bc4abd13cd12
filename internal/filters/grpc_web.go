package filters

import (
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	grpcwebv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_web/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const grpcWebFilter = "grpc_web"

func init() {
	register(routing.Kind[routing.GRPCWeb]{
		Name: "gRPC-Web", Stage: routing.BodyStage, Role: routing.Edit,
		Describe: func(routing.GRPCWeb) string { return "translate gRPC-Web into gRPC" },
	}, configureGRPCWeb, disabled(grpcWebFilter, &grpcwebv3.GrpcWeb{}))
	routespec.Register("grpc_web", func(bool, routespec.Scope) (routing.GRPCWeb, error) { return routing.GRPCWeb{}, nil })
}

func configureGRPCWeb(r *route, _ []routing.GRPCWeb) {
	// The filter has no settings for a route, and empty ones turn it on.
	r.enable(grpcWebFilter, &routev3.FilterConfig{Config: &anypb.Any{}})
}
