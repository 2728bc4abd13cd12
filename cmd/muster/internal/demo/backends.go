package demo

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// backends are the sample applications, and the free ports that the proxies will take.
type backends struct {
	api               [3]netip.AddrPort
	web               netip.AddrPort
	gateway, upstream netip.AddrPort
	servers           []*http.Server
	placeholders      []net.Listener
}

func startBackends(ctx context.Context) (*backends, error) {
	b := &backends{}
	handlers := map[*netip.AddrPort]http.HandlerFunc{&b.gateway: nil, &b.upstream: nil, &b.web: b.callAPI}
	for i := range b.api {
		handlers[&b.api[i]] = func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, "api-%d\n", i+1) }
	}
	listeners := map[*netip.AddrPort]net.Listener{}
	for address := range handlers {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		*address, listeners[address] = netip.MustParseAddrPort(listener.Addr().String()), listener
	}
	for address, handler := range handlers {
		if handler == nil {
			b.placeholders = append(b.placeholders, listeners[address])
			continue
		}
		server := &http.Server{Handler: handler, ReadHeaderTimeout: requestTimeout}
		b.servers = append(b.servers, server)
		go func() { _ = server.Serve(listeners[address]) }() // It ends when stop closes it.
	}
	return b, nil
}

// callAPI is the web application: it knows the API only as a port on its own sidecar.
func (b *backends) callAPI(w http.ResponseWriter, r *http.Request) {
	status, body, err := get(r.Context(), b.upstream, "")
	if err != nil {
		status, body = http.StatusBadGateway, err.Error()
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "web-1, which called %s\n", body)
}

func (b *backends) releaseProxyPorts() {
	for _, listener := range b.placeholders {
		_ = listener.Close()
	}
}

func (b *backends) stop() {
	b.releaseProxyPorts()
	for _, server := range b.servers {
		_ = server.Close()
	}
}

const requestTimeout = 5 * time.Second

var client = &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

func get(ctx context.Context, address netip.AddrPort, host string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url(address), nil)
	if err != nil {
		return 0, "", err
	}
	request.Host = host
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, 200))
	return response.StatusCode, strings.TrimSpace(string(data)), err
}
