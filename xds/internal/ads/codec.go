package ads

import (
	"hash/maphash"
	"sync"
	"unicode/utf8"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/resource"
)

// Codec returns the codec that the gRPC server must use. It puts responses together from resources that are encoded
// already, and skips what repeats in ACKs. Every other message goes to gRPC's own.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

// WireDecoder is a message that the codec leaves to decode itself.
type WireDecoder interface {
	// DecodeWire must not keep the bytes.
	DecodeWire(encoded []byte) error
}

type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	if r, ok := message.(*response); ok {
		return r.encode(), nil
	}
	return c.CodecV2.Marshal(message)
}

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	d, ok := into.(WireDecoder)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	if len(data) == 1 {
		return d.DecodeWire(data[0].ReadOnlyData())
	}
	buffer := joinBuffers.Get().(*[]byte)
	defer joinBuffers.Put(buffer)
	*buffer = (*buffer)[:0]
	for _, piece := range data {
		*buffer = append(*buffer, piece.ReadOnlyData()...)
	}
	return d.DecodeWire(*buffer)
}

// joinBuffers are for the messages that arrive in several frames. For one with Envoy's node, of over 32 KiB, gRPC's own pool
// would clear a whole megabyte.
var joinBuffers = sync.Pool{New: func() any { return new([]byte) }}

// request is a request of either variant.
type request struct {
	node    *corev3.Node
	typeURL string
	nonce   string
	// errorDetail is set in a NACK, and is all that tells it from an ACK.
	errorDetail *status.Status
	// repeats says that the node and the names are left out, being those of the last request of this type.
	repeats bool
	// report is set, and nothing else, if a relay has sent its encoded report in the place of a request.
	report string

	// These are for State of the World.
	version string
	names   []string

	// These are for Delta.
	subscribe, unsubscribe []string
	initialVersions        map[string]string
}

// decoder reads one stream's requests. Most are ACKs, which repeat all the names that a State of the
// World client subscribes to, and perhaps its node. Those are not decoded while they stay the same.
type decoder struct {
	delta   bool
	request request
	// repeated has a hash of the node and the names in the last request of each type, or 0.
	repeated [resource.TypeCount]uint64
}

// ackFields are the numbers of the fields that an ACK can have, or 0.
type ackFields struct{ version, node, names, typeURL, nonce protowire.Number }

var (
	sotwACK  = ackFields{version: 1, node: 2, names: 3, typeURL: 4, nonce: 5}
	deltaACK = ackFields{node: 1, typeURL: 2, nonce: 6}
	ackSeed  = maphash.MakeSeed()
)

// ack is an encoded request, cut into its parts.
type ack struct{ version, repeated, typeURL, nonce []byte }

// DecodeWire fills in d.request.
func (d *decoder) DecodeWire(encoded []byte) error {
	if reported, found := report.InRequest(encoded); found && len(reported) <= report.MaxBytes {
		d.request = request{report: string(reported)}
		return nil
	}
	fields := &sotwACK
	if d.delta {
		fields = &deltaACK
	}
	var hash uint64
	if parts, ok := fields.cut(encoded); ok {
		hash = maphash.Bytes(ackSeed, parts.repeated) | 1
		if kind, served := resource.TypeOf(parts.typeURL); served && hash == d.repeated[kind] {
			d.request = request{typeURL: kind.URL(), nonce: string(parts.nonce), version: string(parts.version), repeats: true}
			return nil
		}
	}
	if err := d.decodeInFull(encoded); err != nil {
		return err
	}
	if kind, served := resource.TypeOf(d.request.typeURL); served {
		d.repeated[kind] = hash
	}
	return nil
}

// cut splits an encoded ACK into its parts. It reports false for a request that has more than an ACK, or has it in a
// form that no encoder writes.
func (f *ackFields) cut(encoded []byte) (parts ack, ok bool) {
	var repeatedEnd int
	for start := 0; start < len(encoded); {
		number, wireType := protowire.DecodeTag(uint64(encoded[start]))
		value, length := protowire.ConsumeBytes(encoded[start+1:])
		if number == 0 || wireType != protowire.BytesType || length < 0 {
			return parts, false
		}
		end := start + 1 + length
		switch {
		case (number == f.names || number == f.node) && (parts.repeated == nil || start == repeatedEnd):
			parts.repeated, repeatedEnd = encoded[start-len(parts.repeated):end], end
		case !utf8.Valid(value):
			return parts, false
		case number == f.version:
			parts.version = value
		case number == f.typeURL:
			parts.typeURL = value
		case number == f.nonce:
			parts.nonce = value
		default:
			return parts, false
		}
		start = end
	}
	return parts, true
}

func (d *decoder) decodeInFull(encoded []byte) error {
	if !d.delta {
		var r discoveryv3.DiscoveryRequest
		err := proto.Unmarshal(encoded, &r)
		d.request = request{
			node: r.GetNode(), typeURL: r.GetTypeUrl(), nonce: r.GetResponseNonce(), errorDetail: r.GetErrorDetail(),
			version: r.GetVersionInfo(), names: r.GetResourceNames(),
		}
		return err
	}
	var r discoveryv3.DeltaDiscoveryRequest
	err := proto.Unmarshal(encoded, &r)
	d.request = request{
		node: r.GetNode(), typeURL: r.GetTypeUrl(), nonce: r.GetResponseNonce(), errorDetail: r.GetErrorDetail(),
		subscribe: r.GetResourceNamesSubscribe(), unsubscribe: r.GetResourceNamesUnsubscribe(), initialVersions: r.GetInitialResourceVersions(),
	}
	return err
}

// response is a response of either variant.
type response struct {
	kind           resource.Type
	delta          bool
	nonce, version string
	resources      []*resource.Resource
	// removed is sent only in Delta.
	removed []string
}

// The numbers of the fields that are written. Each is below 16, and so has a tag of one byte.
const (
	// DiscoveryResponse and DeltaDiscoveryResponse.
	responseVersion, responseResource, responseType, responseNonce, responseRemoved = 1, 2, 4, 5, 6
	// Delta's Resource.
	wrapperVersion, wrapperBody, wrapperName = 1, 2, 3
	// Any.
	anyType, anyValue = 1, 2
)

// sharedBody is the length from which a body costs less to refer to than to copy.
const sharedBody = 256

// encode returns the response in pieces. Long bodies are not copied, however many proxies get them.
func (r *response) encode() mem.BufferSlice {
	ownBytes, shared := r.measure()
	pieces, own := make(mem.BufferSlice, 0, 2*shared+1), make([]byte, 0, ownBytes)
	own = appendText(own, responseVersion, r.version)
	for _, each := range r.resources {
		if r.delta {
			own = appendHeader(own, responseResource, r.wrapperSize(each))
			own = appendText(own, wrapperVersion, each.Version)
			own = appendText(own, wrapperName, each.Name)
			own = appendHeader(own, wrapperBody, r.anySize(each))
		} else {
			own = appendHeader(own, responseResource, r.anySize(each))
		}
		own = appendText(own, anyType, r.kind.URL())
		own = appendHeader(own, anyValue, len(each.Body))
		if len(each.Body) < sharedBody {
			own = append(own, each.Body...)
		} else {
			pieces, own = append(pieces, mem.SliceBuffer(own), mem.SliceBuffer(each.Body)), own[len(own):]
		}
	}
	own = appendText(own, responseType, r.kind.URL())
	own = appendText(own, responseNonce, r.nonce)
	for _, name := range r.removals() {
		own = appendText(own, responseRemoved, name)
	}
	return append(pieces, mem.SliceBuffer(own))
}

// measure counts the bodies that are shared, and the bytes of everything else.
func (r *response) measure() (ownBytes, shared int) {
	ownBytes = fieldSize(len(r.version)) + fieldSize(len(r.kind.URL())) + fieldSize(len(r.nonce))
	for _, each := range r.resources {
		if r.delta {
			ownBytes += fieldSize(r.wrapperSize(each))
		} else {
			ownBytes += fieldSize(r.anySize(each))
		}
		if len(each.Body) >= sharedBody {
			ownBytes, shared = ownBytes-len(each.Body), shared+1
		}
	}
	for _, name := range r.removals() {
		ownBytes += fieldSize(len(name))
	}
	return ownBytes, shared
}

func (r *response) removals() []string {
	if r.delta {
		return r.removed
	}
	return nil
}

func (r *response) wrapperSize(of *resource.Resource) int {
	return fieldSize(len(of.Version)) + fieldSize(len(of.Name)) + fieldSize(r.anySize(of))
}

func (r *response) anySize(of *resource.Resource) int {
	return fieldSize(len(r.kind.URL())) + fieldSize(len(of.Body))
}

func fieldSize(length int) int { return 1 + protowire.SizeBytes(length) }

func appendHeader(b []byte, number protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(length)) //nolint:gosec // A length.
}

func appendText(b []byte, number protowire.Number, text string) []byte {
	return append(appendHeader(b, number, len(text)), text...)
}
