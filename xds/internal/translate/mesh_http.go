package translate

import (
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// applyMeshHTTP sets what the mesh asks of a sidecar's connection manager, on top of the defaults.
func (l Listener) applyMeshHTTP(manager *hcmv3.HttpConnectionManager) {
	if !l.Mutual {
		return
	}
	// A rule on a path must see the path that the application will.
	manager.NormalizePath = wrapperspb.Bool(true)
	manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_SANITIZE_SET
	manager.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{Uri: true}
}
