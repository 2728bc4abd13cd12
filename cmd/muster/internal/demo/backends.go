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
	api                    [3]netip.AddrPort
	web, gateway, upstream netip.AddrPort
	// listeners has one for each of those addresses. Nothing is served on those of the proxies.
	listeners map[netip.AddrPort]net.Listener
}

// startBackends serves the sample applications on free ports of loopback, until ctx ends.
func startBackends(ctx context.Context) (*backends, error) {
	b := &backends{listeners: map[netip.AddrPort]net.Listener{}}
	for _, address := range []*netip.AddrPort{&b.api[0], &b.api[1], &b.api[2], &b.web, &b.gateway, &b.upstream} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		*address = netip.MustParseAddrPort(listener.Addr().String())
		b.listeners[*address] = listener
	}
	serve := func(address netip.AddrPort, handler http.HandlerFunc) {
		server := &http.Server{Handler: handler, ReadHeaderTimeout: requestTimeout}
		_ = server.Serve(b.listeners[address]) // It ends when its listener is closed.
	}
	go serve(b.web, b.callAPI)
	for i, address := range b.api {
		go serve(address, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, "api-%d\n", i+1) })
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

// releaseProxyPorts frees the ports that the Envoys are about to listen on.
func (b *backends) releaseProxyPorts() {
	_ = b.listeners[b.gateway].Close()
	_ = b.listeners[b.upstream].Close()
}

const requestTimeout = 5 * time.Second

var client = &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

// get requests / at an address, and returns the status and the start of the body.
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
