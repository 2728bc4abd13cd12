package rig

import (
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// DNS is a server on loopback that gives every name the same IPv4 address.
type DNS struct {
	port int
	ip   atomic.Pointer[netip.Addr]
}

// StartDNS starts a server that answers with an IP.
func StartDNS(tb testing.TB, ip string) *DNS {
	tb.Helper()
	d := &DNS{port: FreePort(tb)}
	d.Point(ip)
	socket, err := new(net.ListenConfig).ListenPacket(tb.Context(), "udp", Local(d.port))
	Check(tb, err)
	tb.Cleanup(func() { _ = socket.Close() })
	go func() {
		for query := make([]byte, 1500); ; {
			length, client, err := socket.ReadFrom(query)
			if err != nil {
				return
			}
			if answer, err := d.answer(query[:length]); err == nil {
				_, _ = socket.WriteTo(answer, client)
			}
		}
	}()
	return d
}

// Point changes the answer.
func (d *DNS) Point(ip string) { d.ip.Store(new(netip.MustParseAddr(ip))) }

// EnvoyArgs make an Envoy ask this server, and no other.
func (d *DNS) EnvoyArgs() []string {
	return []string{"--config-yaml", fmt.Sprintf(`typed_dns_resolver_config:
  name: envoy.network.dns_resolver.cares
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig
    resolvers: [{socket_address: {address: 127.0.0.1, port_value: %d}}]`, d.port)}
}

func (d *DNS) answer(query []byte) ([]byte, error) {
	var message dnsmessage.Message
	if err := message.Unpack(query); err != nil {
		return nil, err
	}
	message.Response, message.RecursionAvailable, message.Additionals = true, true, nil
	for _, question := range message.Questions {
		if question.Type == dnsmessage.TypeA {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: d.ip.Load().As4()},
			})
		}
	}
	return message.Pack()
}
