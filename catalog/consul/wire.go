package consul

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog/internal/remote"
)

// These are the parts of Consul's answers that are used. The client's own types also decode check
// output and definitions, which is most of the work in a large catalog.

type wireNode struct {
	ID              string
	Node            string
	Address         string
	Datacenter      string
	TaggedAddresses map[string]string
	Meta            map[string]string
	Locality        struct{ Zone string }
	ModifyIndex     uint64
}

type wireCheck struct {
	Node        string
	CheckID     string
	Name        string
	Status      string
	ServiceID   string
	ServiceName string
	Type        string
	// ExposedPort is where the agent sends the check under expose.checks. Consul 1.7 does not say.
	ExposedPort int
	Output      checkOutput
}

// wireEntry is one registration, as the health endpoints list it.
type wireEntry struct {
	Node    wireNode
	Service wireService
	Checks  []wireCheck
	// inEverySubset marks a terminating gateway, which picks the instances of a subset itself.
	inEverySubset bool
}

type wireService struct {
	wireScope
	Kind            string
	ID              string
	Service         string
	Tags            []string
	Meta            map[string]string
	Address         string
	Port            int
	TaggedAddresses map[string]api.ServiceAddress
	Weights         *api.AgentWeights
	Locality        struct{ Zone string }
	Proxy           *wireProxy
	Connect         struct{ Native bool }
	AI              json.RawMessage
	CreateIndex     uint64
	ModifyIndex     uint64
}

type wireProxy struct {
	DestinationServiceName string
	DestinationServiceID   string
	LocalServiceAddress    string
	LocalServicePort       int
	LocalServicePorts      []unused
	LocalServiceSocketPath string
	Mode                   string
	MeshGateway            api.MeshGatewayConfig
	Config                 wireConfig
	Upstreams              []wireUpstream
	Expose                 api.ExposeConfig
	MutualTLSMode          string
	EnvoyExtensions        []wireExtension
	AccessLogs             api.AccessLogsConfig
	TransparentProxy       api.TransparentProxyConfig
	// unknown are the fields that are set beside these.
	unknown []string
}

// wireUpstream is an upstream, with its config left raw.
type wireUpstream struct {
	api.Upstream
	Config wireConfig
}

// wireConfig is free-form settings. They stay raw, so that one bad value does not fail the decoding of a whole answer.
type wireConfig map[string]json.RawMessage

// wireAgent is what an agent says of itself.
type wireAgent struct {
	XDS         struct{ SupportedProxies struct{ Envoy []string } }
	DebugConfig struct{ DefaultIntentionPolicy string }
}

// wireNodeServices lists the registrations on a node.
type wireNodeServices struct {
	// Node is nil for one that is not in the catalog.
	Node     *struct{ Node string }
	Services []wireNodeService
}

// wireNodeService identifies one version of a registration.
type wireNodeService struct {
	ID          string
	Service     string
	ModifyIndex uint64
}

// withoutNulls removes the nulls from a decoded list.
func withoutNulls[T any](list []*T) []*T {
	return slices.DeleteFunc(list, func(item *T) bool { return item == nil })
}

// wireExtension is an Envoy extension, of a registration or of an entry.
type wireExtension struct {
	Name      string
	Required  bool
	Arguments wireConfig
	// It is taken to be for all versions.
	ConsulVersion, EnvoyVersion unused
}

// UnmarshalJSON also notes the fields that are not known.
func (p *wireProxy) UnmarshalJSON(data []byte) (err error) {
	type plain wireProxy
	// Where all fields are known, one pass will do.
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if strict.Decode((*plain)(p)) != nil {
		p.unknown, err = decodeKnown(data, (*plain)(p))
	}
	return err
}

// checkOutput is what is kept of a check's output.
type checkOutput struct {
	// url is the URL, without its query, that an HTTP check's output begins with, if it does.
	// The catalog has the target of an agent's check nowhere else.
	url string
	// start is for [remote.CheckOutput].
	start string
}

// outputURL matches JSON text, such as "HTTP GET URL: 200 OK" or "Get \"URL\": EOF".
var outputURL = regexp.MustCompile(`^"(?:HTTP [A-Z]+ |[A-Z][a-z]+ (?:\\")?)(http://\S+?)(?:\\")?: `)

// outputStatus matches the start of the output of an HTTP check that got an answer, up to its status.
var outputStatus = regexp.MustCompile(`^HTTP [A-Z]+ \S+ \d{3}\b`)

// UnmarshalJSON reads a check's output.
func (o *checkOutput) UnmarshalJSON(output []byte) error {
	var target, text string
	_ = json.Unmarshal(output, &text) // What is no string says nothing.
	if match := outputURL.FindSubmatch(output); match != nil {
		_ = json.Unmarshal([]byte(`"`+string(match[1])+`"`), &target) // A script may print anything, and then there is none.
	}
	target, _, _ = strings.Cut(target, "?")
	*o = checkOutput{target, remote.CutOutput(text)}
	return nil
}

// unused is a field that is known to have no bearing on a sidecar. Its value is not kept.
type unused struct{}

// UnmarshalJSON takes any value.
func (*unused) UnmarshalJSON([]byte) error { return nil }

// decodeKnown decodes JSON, and lists the fields that are set in it and that the target has no place for.
// A later Consul may have added them.
func decodeKnown[T any](data []byte, target *T) (unknown []string, err error) {
	if err := json.Unmarshal(data, target); err != nil {
		return nil, err
	}
	return slices.Compact(unknownFields(data, reflect.TypeFor[T](), "")), nil
}

// unknownFields lists the paths of the fields that are set in JSON, and that a type has no place for.
func unknownFields(data json.RawMessage, known reflect.Type, prefix string) (unknown []string) {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	switch kind := known.Kind(); {
	case known == reflect.TypeFor[unused]() || known == reflect.TypeFor[json.RawMessage]():
	case kind == reflect.Pointer:
		return unknownFields(data, known.Elem(), prefix)
	case kind == reflect.Slice && json.Unmarshal(data, &items) == nil:
		for _, item := range items {
			unknown = append(unknown, unknownFields(item, known.Elem(), prefix)...)
		}
	case kind == reflect.Map && json.Unmarshal(data, &fields) == nil:
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			unknown = append(unknown, unknownFields(fields[key], known.Elem(), prefix)...)
		}
	case kind == reflect.Struct && json.Unmarshal(data, &fields) == nil:
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			field, ok := known.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, key) })
			if ok && !field.Anonymous {
				unknown = append(unknown, unknownFields(fields[key], field.Type, prefix+key+".")...)
			} else if isSet(fields[key]) {
				unknown = append(unknown, prefix+key)
			}
		}
	}
	return unknown
}

// isSet reports whether JSON has anything but zero values, which Consul writes for what nobody has chosen.
func isSet(data json.RawMessage) bool {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	switch text := string(data); {
	case slices.Contains([]string{"", "null", "false", "0", `""`, `"0s"`}, text):
		return false
	case json.Unmarshal(data, &fields) == nil:
		return slices.ContainsFunc(slices.Collect(maps.Values(fields)), isSet)
	case json.Unmarshal(data, &items) == nil:
		return len(items) > 0
	}
	return true
}
