package sidecar

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
	"github.com/muster/muster/xds/internal/translate/rbac"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// ClientCert is what an inbound listener tells its application in x-forwarded-client-cert.
type ClientCert uint8

// The choices.
const (
	// NoClientCert removes the header.
	NoClientCert ClientCert = iota
	// ClientCertURI replaces it with the caller's name.
	ClientCertURI
	// ClientCertChain adds the caller's whole certificate to what earlier hops have said.
	ClientCertChain
)

func clientCertFor(in *merged.Inbound, settings mesh.InboundHTTP) ClientCert {
	switch {
	case settings.SanitizeClientCert:
		return NoClientCert
	// Consul's own sidecars set none for gRPC, whose servers may take only 8 KiB of metadata.
	case in.Connect && in.Protocol != catalog.GRPC:
		return ClientCertChain
	}
	return ClientCertURI
}

// applyMeshHTTP sets what the mesh asks of a sidecar's connection manager, on top of the defaults.
func (l Listener) applyMeshHTTP(manager *hcmv3.HttpConnectionManager) {
	if l.MaxRequestHeadersKB > 0 {
		manager.MaxRequestHeadersKb = wrapperspb.UInt32(l.MaxRequestHeadersKB)
	}
	if !l.Mutual {
		return
	}
	normalizeRequests(manager, l.HTTP)
	switch l.ClientCert {
	case NoClientCert:
		manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_SANITIZE
	case ClientCertURI:
		manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_SANITIZE_SET
		manager.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{Uri: true}
	case ClientCertChain:
		manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_APPEND_FORWARD
		manager.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{
			Subject: wrapperspb.Bool(true), Cert: true, Chain: true, Dns: true, Uri: true,
		}
	}
}

// normalizeRequests applies the mesh entry, except where the listener's own options already reject more.
func normalizeRequests(manager *hcmv3.HttpConnectionManager, settings mesh.InboundHTTP) {
	// A rule on a path must see the path that the application will.
	manager.NormalizePath = wrapperspb.Bool(!settings.SkipPathNormalization)
	if settings.MergeSlashes {
		manager.MergeSlashes = true
	}
	slashes, chosen := hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction_value[settings.EscapedSlashesAction]
	if chosen && manager.GetPathWithEscapedSlashesAction() != hcmv3.HttpConnectionManager_REJECT_REQUEST {
		manager.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction(slashes)
	}
	underscores, chosen := corev3.HttpProtocolOptions_HeadersWithUnderscoresAction_value[settings.UnderscoresAction]
	if common := manager.GetCommonHttpProtocolOptions(); chosen && common.GetHeadersWithUnderscoresAction() != corev3.HttpProtocolOptions_REJECT_REQUEST {
		common.HeadersWithUnderscoresAction = corev3.HttpProtocolOptions_HeadersWithUnderscoresAction(underscores)
	}
}

func (l Listener) connectionManager() *hcmv3.HttpConnectionManager {
	manager := filterchain.ConnectionManager(l.Name, l.Bind, l.Options)
	manager.Http2ProtocolOptions.AllowConnect, manager.Http2ProtocolOptions.InitialStreamWindowSize = true, wrapperspb.UInt32(translate.StreamWindow)
	manager.HttpFilters = filterchain.RoutingFilters
	if l.IdleTimeout != 0 {
		manager.StreamIdleTimeout = durationpb.New(l.IdleTimeout)
	}
	if l.Inbound {
		manager.LocalReplyConfig.Mappers = append(manager.LocalReplyConfig.Mappers, markFailedConnects())
	}
	if l.Mutual {
		manager.EarlyHeaderMutationExtensions = filterchain.EarlyMutations(filters.RemovingLookalikes([]string{filters.ClientCertHeader}))
		manager.HttpFilters = append([]*hcmv3.HttpFilter{
			envoyconf.Discovered(rbac.TestedHeadersName, &mutationv3.HeaderMutation{}), envoyconf.Discovered(rbac.FilterName(true), &httprbacv3.RBAC{}),
		}, filterchain.RoutingFilters...)
	}
	if l.Traced {
		// As under Consul, the application decides what is sampled.
		manager.Tracing = &hcmv3.HttpConnectionManager_Tracing{RandomSampling: &typev3.Percent{}}
	}
	l.applyMeshHTTP(manager)
	filterchain.SetDependentOptions(manager)
	return manager
}

func markFailedConnects() *hcmv3.ResponseMapper {
	const upstreamConnectionFailure = "UF"
	return filterchain.MarkLocalReplies(upstreamConnectionFailure, routetable.ConnectFailedHeader)
}
