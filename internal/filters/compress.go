package filters

import (
	"cmp"
	"net/http"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	brotliv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/brotli/compressor/v3"
	gzipv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/gzip/compressor/v3"
	zstdv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/zstd/compressor/v3"
	compressorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/compressor/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// Envoy's compressors have the same media types and minimum on every route. So one script changes the headers that they
// judge a response by, and another undoes that after them.
const (
	exemptFilter = "compress_exempt"
	unmarkFilter = "compress_unmark"
)

// compressors names the filter of each encoding.
var compressors = map[routing.Encoding]string{routing.Gzip: "compress", routing.Brotli: "compress_br", routing.Zstd: "compress_zstd"}

func init() {
	register(routing.Kind[routing.Compress]{
		Name: "compression", Stage: routing.ResponseStage, Role: routing.Tune,
		Describe: func(routing.Compress) string { return "compress the response" },
	}, configureCompression, script(unmarkFilter),
		compressor(routing.Gzip, &gzipv3.Gzip{}), compressor(routing.Brotli, &brotliv3.Brotli{}), compressor(routing.Zstd, &zstdv3.Zstd{}),
		script(exemptFilter))
	routespec.Register("compress", func(bool, routespec.Scope) (routing.Compress, error) { return routing.Compress{}, nil })
}

func compressor(encoding routing.Encoding, library envoyconf.Message) *hcmv3.HttpFilter {
	return disabled(compressors[encoding], &compressorv3.Compressor{
		CompressorLibrary: &corev3.TypedExtensionConfig{Name: string(encoding), TypedConfig: envoyconf.MustPack(library)},
		ResponseDirectionConfig: &compressorv3.Compressor_ResponseDirectionConfig{
			CommonConfig: &compressorv3.Compressor_CommonDirectionConfig{MinContentLength: wrapperspb.UInt32(routing.MinCompressed)},
			// A range counts the bytes of the body as it is.
			UncompressibleResponseCodes: []uint32{http.StatusPartialContent},
		},
	})
}

// configureCompression goes by the last of the steps, which is the first to see a response.
func configureCompression(r *route, steps []routing.Compress) {
	s := steps[len(steps)-1]
	for encoding, filter := range compressors {
		if slices.Contains(s.Encodings, encoding) || len(s.Encodings) == 0 && encoding == routing.Gzip {
			r.enable(filter, &compressorv3.CompressorPerRoute{Override: &compressorv3.CompressorPerRoute_Overrides{
				Overrides: &compressorv3.CompressorOverrides{ResponseDirectionConfig: &compressorv3.ResponseDirectionOverrides{}},
			}})
		}
	}
	if s.AnyType {
		r.enableScript(exemptFilter, table{
			"only": setOf(s.Only, asWritten), "except": setOf(s.Except, asWritten), "min": cmp.Or(s.MinBytes, routing.MinCompressed),
		})
	}
	if s.AnyType || s.Default != "" {
		r.enableScript(unmarkFilter, table{"default": string(s.Default)})
	}
}
