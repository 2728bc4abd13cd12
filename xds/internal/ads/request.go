package ads

import (
	"hash/maphash"
	"unicode/utf8"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/xds/internal/resource"
)

// request is a request of either variant.
type request struct {
	node    *corev3.Node
	typeURL string
	nonce   string
	// errorDetail is set in a NACK, and is all that tells it from an ACK.
	errorDetail *status.Status
	// repeats says that the node and the names are left out, being those of the last request of this type.
	repeats bool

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

// decode fills in d.request.
func (d *decoder) decode(encoded []byte) error {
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
