package translate

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"

	// DecodeJSON writes this type in place of those that are not linked.
	_ "github.com/cncf/xds/go/xds/type/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/resource"
)

const typeKey = "@type"

// Renamer returns the text that a field of Envoy configuration is to have. The key is that of the field, after that of its
// parent and a dot, in lower case and with no underscores.
type Renamer func(key, text string) string

// DecodeJSON reads and validates Envoy configuration from a registration, in the form of Consul's envoy_*_json keys.
// rename may be nil.
func DecodeJSON(text string, message proto.Message, rename Renamer) error {
	var document map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&document); err != nil || document == nil || decoder.More() {
		return errors.New("it is not one JSON object")
	}
	name := string(message.ProtoReflect().Descriptor().FullName())
	if stated, _ := document[typeKey].(string); stated != "" && !strings.HasSuffix(stated, "/"+name) {
		return fmt.Errorf("its @type is %.100q, want %s", stated, name)
	}
	delete(document, typeKey)
	if rename != nil {
		renameTexts(document, "", "", rename)
	}
	wrapUnlinked(document)
	prepared, err := json.Marshal(document)
	if err != nil {
		return err
	}
	if err := unmarshalJSON(prepared, message); err != nil {
		return err
	}
	return validateDeeply(message)
}

func renameTexts(value any, parent, key string, rename Renamer) any {
	switch value := value.(type) {
	case string:
		return rename(strings.ToLower(strings.ReplaceAll(parent+"."+key, "_", "")), value)
	case []any:
		for i := range value {
			value[i] = renameTexts(value[i], parent, key, rename)
		}
	case map[string]any:
		for name := range value {
			value[name] = renameTexts(value[name], key, name, rename)
		}
	}
	return value
}

// wrapUnlinked puts each extension that Muster does not link into a TypedStruct, which Envoy decodes itself.
func wrapUnlinked(value any) any {
	switch value := value.(type) {
	case []any:
		for i := range value {
			value[i] = wrapUnlinked(value[i])
		}
	case map[string]any:
		url, packed := value[typeKey].(string)
		if _, err := protoregistry.GlobalTypes.FindMessageByURL(url); packed && err != nil {
			delete(value, typeKey)
			return map[string]any{typeKey: "type.googleapis.com/xds.type.v3.TypedStruct", "type_url": url, "value": value}
		}
		for name := range value {
			value[name] = wrapUnlinked(value[name])
		}
	}
	return value
}

// encodeJSON builds a cluster from a registration's own configuration. It keeps Muster's name, by which routes and endpoints
// find it, and the mesh's TLS.
func (c Cluster) encodeJSON() (*resource.Resource, error) {
	cluster := &clusterv3.Cluster{}
	if err := DecodeJSON(c.JSON, cluster, nil); err != nil {
		return nil, err
	}
	cluster.Name = c.Name
	needs := resource.Needs{Endpoints: cluster.GetType() == clusterv3.Cluster_EDS, FirstCheck: firstCheck(cluster), Secrets: c.secrets()}
	needs.Servers = !needs.Endpoints
	if needs.Endpoints {
		if c.IsFixed() {
			return nil, errors.New("it is of type EDS, and the application has no endpoints to discover")
		}
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: envoyconf.ADS()}
	}
	if c.Mesh.Peers != "" {
		cluster.TransportSocket, cluster.TransportSocketMatches = c.socket(), nil
	}
	return resource.EncodeCluster(cluster, needs)
}
