package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"os"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/xds"
)

// library is what Muster renders for a workload before any move. The other servers serve it, and
// every proxy is checked against it.
type library struct {
	Resources []*resource
	// Roles lists each role's resources, as indexes.
	Roles [][]int
	// Assignments lists, for each service, the resources that a move changes.
	Assignments [][]int
}

func render(ctx context.Context, w workload, known *pool) (*library, error) {
	watcher, err := watch.New(watch.Options{Sources: []catalog.Source{&source{workload: w}}})
	if err != nil {
		return nil, err
	}
	whole, err := watcher.Read(ctx)
	if err != nil {
		return nil, err
	}
	server, err := xds.NewServer(xds.Options{Gateways: fleets})
	if err != nil {
		return nil, err
	}
	server.Apply(whole)

	l := &library{Roles: make([][]int, w.gatewayRole()+1), Assignments: make([][]int, w.Services)}
	indexes, byFirstIP := map[*resource]int{}, map[string][]int{}
	for r := range l.Roles {
		rendered, err := server.Render(w.identity(role(r), 0))
		if err != nil {
			return nil, err
		}
		for k, messages := range [kinds][]proto.Message{
			widen(rendered.Clusters), widen(rendered.Endpoints), widen(rendered.Listeners), widen(rendered.Routes),
		} {
			if len(messages) == 0 {
				return nil, errors.New("a proxy is rendered no " + typeURLs[k])
			}
			for _, message := range messages {
				each, err := known.ofMessage(kind(k), message)
				if err != nil {
					return nil, err
				}
				if _, listed := indexes[each]; !listed {
					indexes[each], l.Resources = len(l.Resources), append(l.Resources, each)
					if assignment, ok := message.(*endpointv3.ClusterLoadAssignment); ok {
						ip := firstAddress(assignment).GetAddress()
						byFirstIP[ip] = append(byFirstIP[ip], indexes[each])
					}
				}
				l.Roles[r] = append(l.Roles[r], indexes[each])
			}
		}
	}
	for service := range l.Assignments {
		l.Assignments[service] = byFirstIP[instanceIP(service, 0)]
	}
	return l, nil
}

func widen[M proto.Message](messages []M) (wide []proto.Message) {
	for _, message := range messages {
		wide = append(wide, message)
	}
	return wide
}

func firstAddress(assignment *endpointv3.ClusterLoadAssignment) *corev3.SocketAddress {
	return assignment.GetEndpoints()[0].GetLbEndpoints()[0].GetEndpoint().GetAddress().GetSocketAddress()
}

// moved is an assignment after a move. Muster's own runs prove it right, as their proxies wait for it.
func (l *library) moved(index int, m move) (*endpointv3.ClusterLoadAssignment, error) {
	var assignment endpointv3.ClusterLoadAssignment
	if err := proto.Unmarshal(l.Resources[index].Body, &assignment); err != nil {
		return nil, err
	}
	firstAddress(&assignment).PortSpecifier = &corev3.SocketAddress_PortValue{PortValue: uint32(m.Port)}
	return &assignment, nil
}

// holders lists the roles that hold each assignment.
func (l *library) holders() map[int][]role {
	holders := map[int][]role{}
	for r, indexes := range l.Roles {
		for _, index := range indexes {
			if l.Resources[index].Kind == endpoints {
				holders[index] = append(holders[index], role(r))
			}
		}
	}
	return holders
}

func (l *library) save(path string) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(l); err != nil {
		return err
	}
	return os.WriteFile(path, encoded.Bytes(), 0o600)
}

func loadLibrary(path string) (*library, error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var l library
	return &l, gob.NewDecoder(bytes.NewReader(encoded)).Decode(&l)
}
