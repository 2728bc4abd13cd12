// Package dnstest is a name server on loopback for one zone, which takes signed dynamic updates.
package dnstest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// The zone, and the key that may update it.
const (
	Zone      = "example.test."
	KeyName   = "updates."
	KeySecret = "c2VjcmV0LW9mLXRoZS10ZXN0LXpvbmU=" //nolint:gosec // It guards only this server.
)

// Server gives 127.0.0.1 for every name, but for those that start with "dead", which do not exist. A name that starts with
// "_acme-challenge.alias" is a CNAME for "delegated" in the zone.
type Server struct {
	Addr string
	// Hook is a program that adds and removes TXT records, with the arguments of lego's exec provider.
	Hook string

	// folder has an empty file for each TXT record, which is named NAME=VALUE.
	folder string
}

// Start serves UDP and TCP at an address until the test ends. Its port may be 0.
func Start(tb testing.TB, address string) *Server {
	tb.Helper()
	s := &Server{folder: tb.TempDir(), Hook: filepath.Join(tb.TempDir(), "hook")}
	script := fmt.Sprintf("#!/bin/sh\ncd '%s'\ncase $1 in present) touch \"$2=$3\" ;; cleanup) rm \"$2=$3\" ;; *) exit 2 ;; esac\n", s.folder)
	if err := os.WriteFile(s.Hook, []byte(script), 0o700); err != nil { //nolint:gosec // It is a program.
		tb.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", address)
	if err != nil {
		tb.Fatal(err)
	}
	s.Addr = listener.Addr().String()
	socket, err := new(net.ListenConfig).ListenPacket(tb.Context(), "udp", s.Addr)
	if err != nil {
		tb.Fatal(err)
	}
	for _, server := range []*dns.Server{{Listener: listener}, {PacketConn: socket}} {
		var started sync.WaitGroup
		started.Add(1)
		server.Handler, server.TsigSecret, server.NotifyStartedFunc = s, map[string]string{KeyName: KeySecret}, started.Done
		server.MsgAcceptFunc = func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept }
		go func() { _ = server.ActivateAndServe() }()
		started.Wait()
		tb.Cleanup(func() { _ = server.Shutdown() })
	}
	return s
}

// Records lists the TXT records, each as NAME=VALUE.
func (s *Server) Records() (records []string) {
	files, _ := os.ReadDir(s.folder) // It fails only once the test has ended.
	for _, file := range files {
		records = append(records, file.Name())
	}
	return records
}

// ServeDNS implements [dns.Handler].
func (s *Server) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	reply := new(dns.Msg).SetReply(request)
	reply.Authoritative = true
	switch signature := request.IsTsig(); {
	case request.Opcode != dns.OpcodeUpdate:
		s.answer(request.Question[0], reply)
	case signature == nil || w.TsigStatus() != nil || request.Question[0].Name != Zone:
		reply.Rcode = dns.RcodeNotAuth
	default:
		reply.Rcode = s.update(request.Ns)
		reply.SetTsig(KeyName, signature.Algorithm, 300, time.Now().Unix())
	}
	_ = w.WriteMsg(reply)
}

func (s *Server) update(changes []dns.RR) (code int) {
	for _, change := range changes {
		text, ok := change.(*dns.TXT)
		if !ok || strings.HasPrefix(text.Hdr.Name, "_acme-challenge.dead") {
			return dns.RcodeRefused
		}
		path := filepath.Join(s.folder, text.Hdr.Name+"="+strings.Join(text.Txt, ""))
		if text.Hdr.Class == dns.ClassNONE {
			_ = os.Remove(path)
		} else if os.WriteFile(path, nil, 0o600) != nil {
			return dns.RcodeServerFailure
		}
	}
	return dns.RcodeSuccess
}

func (s *Server) answer(question dns.Question, reply *dns.Msg) {
	name := strings.ToLower(question.Name)
	add := func(text string) {
		record, _ := dns.NewRR(name + " 0 IN " + text)
		reply.Answer = append(reply.Answer, record)
	}
	if strings.HasPrefix(name, "_acme-challenge.alias") {
		add("CNAME delegated." + Zone)
		name = "delegated." + Zone
	}
	switch kind := question.Qtype; {
	case strings.HasPrefix(name, "dead"):
		reply.Rcode = dns.RcodeNameError
	case kind == dns.TypeA:
		add("A 127.0.0.1")
	case kind == dns.TypeSOA && name == Zone:
		add("SOA ns." + Zone + " admin." + Zone + " 1 60 60 60 60")
	case kind == dns.TypeNS && name == Zone:
		add("NS ns." + Zone)
	case kind == dns.TypeTXT:
		for _, record := range slices.DeleteFunc(s.Records(), func(r string) bool { return !strings.HasPrefix(r, name+"=") }) {
			add("TXT " + strings.TrimPrefix(record, name+"="))
		}
	}
}
