package filters

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	gzipv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/gzip/compressor/v3"
	compressorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/compressor/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const compressFilter = "compress"

func init() {
	filter := &compressorv3.Compressor{
		CompressorLibrary: &corev3.TypedExtensionConfig{Name: "gzip", TypedConfig: envoyconf.MustPack(&gzipv3.Gzip{})},
		ResponseDirectionConfig: &compressorv3.Compressor_ResponseDirectionConfig{
			CommonConfig: &compressorv3.Compressor_CommonDirectionConfig{MinContentLength: wrapperspb.UInt32(1024)},
		},
	}
	register(routing.Kind[routing.Compress]{
		Name: "compression", Stage: routing.ResponseStage, Role: routing.Tune,
		Describe: func(routing.Compress) string { return "compress the response" },
	}, configureCompression, disabled(compressFilter, filter))
	routespec.Register("compress", func(bool, routespec.Scope) (routing.Compress, error) { return routing.Compress{}, nil })
}

func configureCompression(r *route, _ []routing.Compress) {
	r.enable(compressFilter, &compressorv3.CompressorPerRoute{Override: &compressorv3.CompressorPerRoute_Overrides{
		Overrides: &compressorv3.CompressorOverrides{ResponseDirectionConfig: &compressorv3.ResponseDirectionOverrides{}},
	}})
}
