package consul

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/hashicorp/consul/api"
)

// kindBoundAPIGateway is the entry in which Consul's servers say which routes they have attached to an API gateway's listeners.
const kindBoundAPIGateway = "bound-api-gateway"

// meshReadKinds are the kinds of an API gateway's entries that take mesh:read to see.
var meshReadKinds = []string{api.HTTPRoute, api.TCPRoute, api.InlineCertificate, api.FileSystemCertificate}

// gatewayPartKinds are the kinds that mean nothing without an api-gateway entry.
var gatewayPartKinds = append([]string{kindBoundAPIGateway}, meshReadKinds...)

// wireAPIEntry is one of the entries that make up an API gateway. The field of its kind is set.
type wireAPIEntry struct {
	gateway     *api.APIGatewayConfigEntry
	bound       *wireBoundGateway
	httpRoute   *api.HTTPRouteConfigEntry
	tcpRoute    *api.TCPRouteConfigEntry
	certificate *wireCertificate
}

type wireBoundGateway struct {
	Listeners []struct {
		Name   string
		Routes []api.ResourceReference
	}
}

// wireCertificate has PEM if its entry is an inline-certificate, and paths if that is a file-system-certificate.
type wireCertificate struct{ Certificate, PrivateKey string }

// decodeAPIEntry decodes an entry if it is part of an API gateway, and reports whether it is. These have a decoding of their
// own, since their fields have the names of other entries' and other forms.
func (e *wireConfigEntry) decodeAPIEntry(data []byte) bool {
	var head struct {
		Kind, Name  string
		ModifyIndex uint64
	}
	if json.Unmarshal(data, &head) != nil {
		return false
	}
	switch head.Kind {
	case api.APIGateway:
		e.api.gateway, e.unknown = decodeEntry[api.APIGatewayConfigEntry](data)
	case api.HTTPRoute:
		e.api.httpRoute, e.unknown = decodeEntry[api.HTTPRouteConfigEntry](data)
	case api.TCPRoute:
		e.api.tcpRoute, e.unknown = decodeEntry[api.TCPRouteConfigEntry](data)
	case kindBoundAPIGateway:
		e.api.bound, _ = decodeEntry[wireBoundGateway](data)
	case api.InlineCertificate, api.FileSystemCertificate:
		e.api.certificate, _ = decodeEntry[wireCertificate](data)
	default:
		return false
	}
	e.Kind, e.Name, e.ModifyIndex = head.Kind, head.Name, head.ModifyIndex
	return true
}

// decodeEntry decodes an entry, and lists its unknown fields. A field of another form than T has for it counts as unknown,
// and so costs only this entry.
func decodeEntry[T any](data []byte) (entry *T, unknown []string) {
	entry = new(T)
	unknown, err := decodeKnown(data, entry)
	if wrongType, is := errors.AsType[*json.UnmarshalTypeError](err); is {
		return entry, []string{wrongType.Field}
	} else if err != nil {
		return entry, []string{"that cannot be decoded"}
	}
	return entry, slices.DeleteFunc(unknown, func(field string) bool { return field == "Hash" })
}

// keepHidden returns what to go by of a kind that takes mesh:read, after an answer from which ACLs have hidden it: the
// entries that were last read, and a stand-in that says so.
func keepHidden(last []*wireConfigEntry, kind string) []*wireConfigEntry {
	return append(slices.DeleteFunc(slices.Clone(last), func(entry *wireConfigEntry) bool { return entry.hidden }), &wireConfigEntry{Kind: kind, hidden: true})
}
