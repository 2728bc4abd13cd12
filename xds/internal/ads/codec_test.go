package ads

import (
	"slices"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/xds/internal/resource"
)

func encodedRequest(tb testing.TB, r *discoveryv3.DiscoveryRequest) []byte {
	tb.Helper()
	encoded, err := proto.Marshal(r)
	if err != nil {
		tb.Fatal(err)
	}
	return encoded
}

func encodedACK(tb testing.TB, kind resource.Type, nonce string, names ...string) []byte {
	tb.Helper()
	return encodedRequest(tb, &discoveryv3.DiscoveryRequest{VersionInfo: "v" + nonce, TypeUrl: kind.URL(), ResponseNonce: nonce, ResourceNames: names})
}

func decodeAfter(last *lastNames, encoded []byte) (*sotwRequest, error) {
	r, half := &sotwRequest{last: last}, len(encoded)/2
	return r, Codec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded[:half]), mem.SliceBuffer(encoded[half:])}, r)
}

func TestOnlyRepeatedNamesAreSkipped(t *testing.T) {
	var last lastNames
	for i, step := range []struct {
		encoded []byte
		skipped bool
	}{
		{encodedACK(t, resource.Endpoints, "1", "a", "b"), false},
		{encodedACK(t, resource.RouteTable, "2", "a", "b"), false},
		{encodedACK(t, resource.Endpoints, "3", "a", "b"), true},
		{encodedACK(t, resource.Endpoints, "4"), false},
		{encodedACK(t, resource.Endpoints, "5", "a", "b"), false},
	} {
		if r, err := decodeAfter(&last, step.encoded); err != nil || r.sameNames != step.skipped {
			t.Errorf("request %d: skipped %t with error %v, want %t and none", i+1, r.sameNames, err, step.skipped)
		}
	}
}

func FuzzCodecAgreesWithPlainDecoding(f *testing.F) {
	ack := encodedACK(f, resource.Endpoints, "1", "a", "b")
	nack := encodedRequest(f, &discoveryv3.DiscoveryRequest{
		Node: &corev3.Node{Id: "n"}, TypeUrl: resource.Endpoints.URL(), ResourceNames: []string{"a", "b"}, ErrorDetail: &status.Status{Message: "no"},
	})
	for _, other := range [][]byte{
		ack, nack, nil, ack[:len(ack)-1],
		encodedACK(f, resource.Endpoints, "2"),
		encodedACK(f, resource.Endpoints, "2", "a"),
		encodedACK(f, resource.RouteTable, "2", "a", "b"),
		slices.Concat(ack, encodedACK(f, resource.Endpoints, "2", "c")),
		slices.Concat(ack, encodedACK(f, resource.Secret, "2")),
		slices.Concat([]byte{namesField << 3, 1}, ack),
		slices.Concat([]byte{namesField<<3 | 2, 1, 0xff}, ack),
	} {
		f.Add(ack, other)
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var last lastNames
		names := map[string][]string{}
		for i, encoded := range [][]byte{a, b, b, a, a} {
			var want discoveryv3.DiscoveryRequest
			wantErr := proto.Unmarshal(encoded, &want)
			got, err := decodeAfter(&last, encoded)
			if (err == nil) != (wantErr == nil) {
				t.Fatalf("request %d: got error %v, want %v", i+1, err, wantErr)
			} else if err != nil {
				return
			}
			if got.sameNames {
				got.ResourceNames = names[got.TypeUrl]
			}
			if names[got.TypeUrl] = got.ResourceNames; !proto.Equal(&got.DiscoveryRequest, &want) {
				t.Fatalf("request %d: got %v, want %v", i+1, &got.DiscoveryRequest, &want)
			}
		}
	})
}
