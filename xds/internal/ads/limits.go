package ads

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/transport"
)

// The limits on what one client may send, and make the server keep.
const (
	maxNames         = 100_000
	maxNameBytes     = 32 << 20
	maxFieldLength   = 1024
	maxMetadataBytes = 64 << 10
	maxNACKBytes     = 64 << 10
)

// checkNode bounds the parts of a node that are kept, logged and shown.
func checkNode(node *corev3.Node) error {
	if proto.Size(node.GetMetadata()) > maxMetadataBytes {
		return auth.LimitExceeded("node.metadata is larger than the limit of %d KiB", maxMetadataBytes>>10)
	}
	identity := nodeid.Identity(node)
	fields := []string{node.GetId(), node.GetUserAgentVersion(), identity.Node, identity.Gateway, identity.SidecarFor, identity.Allocation}
	for _, field := range fields {
		if len(field) > maxFieldLength {
			return auth.LimitExceeded("the node's ID, version or a name in its metadata is longer than the limit of %d bytes", maxFieldLength)
		}
	}
	return nil
}

// checkRequest bounds one request, before any work is done for it. It cuts a long NACK short.
func checkRequest(kind resource.Type, r *request) error {
	if max(len(r.names), len(r.subscribe), len(r.unsubscribe), len(r.initialVersions)) > maxNames {
		return tooManyNames(kind)
	}
	if len(r.version) > maxFieldLength {
		return auth.LimitExceeded("version_info is longer than the limit of %d bytes", maxFieldLength)
	}
	if len(r.errorDetail.GetMessage()) > maxNACKBytes {
		r.errorDetail.Message = transport.Clip(r.errorDetail.GetMessage(), maxNACKBytes)
	}
	return nil
}

func tooManyNames(kind resource.Type) error {
	return auth.LimitExceeded("it asks for more %s than the limit of %d names", kind, maxNames)
}

// checkNames bounds all the names that the session keeps, once it has taken in a request.
func (s *session) checkNames(kind resource.Type, r *request) error {
	if s.subs[kind].named > maxNames {
		return tooManyNames(kind)
	}
	for _, names := range [][]string{r.names, r.subscribe} {
		for _, name := range names {
			s.nameBytesAtMost += len(name)
		}
	}
	for name, version := range r.initialVersions {
		s.nameBytesAtMost += len(name) + len(version)
	}
	if s.nameBytesAtMost > maxNameBytes {
		s.nameBytesAtMost = s.nameBytes()
	}
	if s.nameBytesAtMost > maxNameBytes {
		return auth.LimitExceeded("the names that it asks for are longer in all than the limit of %d MiB", maxNameBytes>>20)
	}
	return nil
}

func (s *session) nameBytes() (sum int) {
	for kind := range s.subs {
		for name, e := range s.subs[kind].entries() {
			sum += len(name)
			if e.sent != nil {
				sum += len(e.sent.Version)
			}
		}
	}
	return sum
}
