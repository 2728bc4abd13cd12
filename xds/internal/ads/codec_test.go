package ads

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/muster/muster/xds/internal/resource"
)

func encoded(tb testing.TB, message proto.Message) []byte {
	tb.Helper()
	data, err := proto.Marshal(message)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func encodedACK(tb testing.TB, kind resource.Type, nonce string, names ...string) []byte {
	tb.Helper()
	return encoded(tb, &discoveryv3.DiscoveryRequest{VersionInfo: "v" + nonce, TypeUrl: kind.URL(), ResponseNonce: nonce, ResourceNames: names})
}

func encodedDeltaACK(tb testing.TB, nonce string, subscribe ...string) []byte {
	tb.Helper()
	return encoded(tb, &discoveryv3.DeltaDiscoveryRequest{TypeUrl: resource.Endpoints.URL(), ResponseNonce: nonce, ResourceNamesSubscribe: subscribe})
}

func decodeInHalves(d *decoder, data []byte) error {
	half := len(data) / 2
	return Codec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(data[:half]), mem.SliceBuffer(data[half:])}, d)
}

func TestOnlyWhatRepeatsIsSkipped(t *testing.T) {
	sotw, delta := &decoder{}, &decoder{delta: true}
	for i, step := range []struct {
		decoder *decoder
		data    []byte
		skipped bool
	}{
		{sotw, encodedACK(t, resource.Endpoints, "1", "a", "b"), false},
		{sotw, encodedACK(t, resource.RouteTable, "2", "a", "b"), false},
		{sotw, encodedACK(t, resource.Endpoints, "3", "a", "b"), true},
		{sotw, encodedACK(t, resource.Endpoints, "4"), false},
		{sotw, encodedACK(t, resource.Endpoints, "5", "a", "b"), false},
		{delta, encodedDeltaACK(t, "1"), false},
		{delta, encodedDeltaACK(t, "2"), true},
		{delta, encodedDeltaACK(t, "3", "a"), false},
		{delta, encodedDeltaACK(t, "4", "a"), false},
	} {
		if err := decodeInHalves(step.decoder, step.data); err != nil || step.decoder.request.repeats != step.skipped {
			t.Errorf("request %d: skipped %t with error %v, want %t and none", i+1, step.decoder.request.repeats, err, step.skipped)
		}
	}
}

func FuzzRequestsDecodeAsInFull(f *testing.F) {
	node, url := &corev3.Node{Id: "n"}, resource.Endpoints.URL()
	namesTag := byte(protowire.EncodeTag(sotwACK.names, protowire.BytesType))
	ack, deltaAck := encodedACK(f, resource.Endpoints, "1", "a", "b"), encodedDeltaACK(f, "1")
	for _, other := range [][]byte{
		ack, nil, ack[:len(ack)-1],
		encoded(f, &discoveryv3.DiscoveryRequest{Node: node, TypeUrl: url, ResourceNames: []string{"a", "b"}}),
		encoded(f, &discoveryv3.DiscoveryRequest{TypeUrl: url, ResourceNames: []string{"a", "b"}, ErrorDetail: &status.Status{Message: "no"}}),
		encodedACK(f, resource.Endpoints, "2"),
		encodedACK(f, resource.Endpoints, "2", "a"),
		encodedACK(f, resource.RouteTable, "2", "a", "b"),
		slices.Concat(ack, encodedACK(f, resource.Endpoints, "2", "c")),
		slices.Concat(ack, encodedACK(f, resource.Secret, "2")),
		slices.Concat(ack[:len(ack)-1], []byte{0xff}),
		slices.Concat([]byte{namesTag &^ 7, 1}, ack),
		slices.Concat([]byte{namesTag, 1, 0xff}, ack),
	} {
		f.Add(false, ack, other)
	}
	for _, other := range [][]byte{
		deltaAck, encodedDeltaACK(f, "2", "a"), slices.Concat([]byte{2, 0}, deltaAck),
		encoded(f, &discoveryv3.DeltaDiscoveryRequest{Node: node, TypeUrl: url}),
		encoded(f, &discoveryv3.DeltaDiscoveryRequest{TypeUrl: url, ResourceNamesUnsubscribe: []string{"a"}}),
		encoded(f, &discoveryv3.DeltaDiscoveryRequest{TypeUrl: url, ErrorDetail: &status.Status{}}),
	} {
		f.Add(true, deltaAck, other)
	}
	f.Fuzz(func(t *testing.T, delta bool, a, b []byte) {
		skimming, plain := &decoder{delta: delta}, &decoder{delta: delta}
		last := map[string]request{}
		for i, data := range [][]byte{a, b, b, a, a} {
			err, wantErr := decodeInHalves(skimming, data), plain.decodeInFull(data)
			if (err == nil) != (wantErr == nil) {
				t.Fatalf("request %d: got error %v, want %v", i+1, err, wantErr)
			} else if err != nil {
				return
			}
			got := skimming.request
			if got.repeats {
				got.node, got.names, got.repeats = last[got.typeURL].node, last[got.typeURL].names, false
			}
			last[got.typeURL] = got
			if diff := gocmp.Diff(plain.request, got, gocmp.AllowUnexported(request{}), protocmp.Transform()); diff != "" {
				t.Fatalf("request %d (-want +got):\n%s", i+1, diff)
			}
		}
	})
}

// asMessage is the plain way to send a response.
func asMessage(r *response) proto.Message {
	sotw := &discoveryv3.DiscoveryResponse{TypeUrl: r.kind.URL(), Nonce: r.nonce, VersionInfo: r.version}
	delta := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: r.kind.URL(), Nonce: r.nonce, SystemVersionInfo: r.version, RemovedResources: r.removed}
	for _, each := range r.resources {
		if packed := (&anypb.Any{TypeUrl: r.kind.URL(), Value: each.Body}); r.delta {
			delta.Resources = append(delta.Resources, &discoveryv3.Resource{Name: each.Name, Version: each.Version, Resource: packed})
		} else {
			sotw.Resources = append(sotw.Resources, packed)
		}
	}
	if r.delta {
		return delta
	}
	return sotw
}

func FuzzResponsesEncodeAsMessagesDo(f *testing.F) {
	for _, delta := range []bool{false, true} {
		f.Add(delta, uint8(resource.Cluster), "", "", []byte(nil))
		f.Add(delta, uint8(resource.Endpoints), "a", "", []byte("short"))
		f.Add(delta, uint8(resource.Secret), "a é "+strings.Repeat("n", 200), "b c", make([]byte, 20_000))
		f.Add(delta, uint8(resource.Listener), "a b c", "", bytes.Repeat([]byte("xy"), sharedBody))
	}
	f.Fuzz(func(t *testing.T, delta bool, number uint8, names, removed string, body []byte) {
		kind, words := resource.Type(number)%resource.TypeCount, func(text string) []string { return strings.Fields(strings.ToValidUTF8(text, "?")) }
		r := &response{kind: kind, delta: delta, nonce: nonce(uint64(number)), version: resource.Version(uint64(len(body))), removed: words(removed)}
		for i, name := range words(names) {
			r.resources = append(r.resources, resource.Of(name, body[:len(body)/(i+1)], resource.Needs{}))
		}
		want := asMessage(r)
		buffers, err := Codec().Marshal(r)
		defer buffers.Free()
		got := want.ProtoReflect().New().Interface()
		if err := cmp.Or(err, proto.Unmarshal(buffers.Materialize(), got)); err != nil || !proto.Equal(got, want) {
			t.Fatalf("got %v (%v), want %v", got, err, want)
		}
	})
}
