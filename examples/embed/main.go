// Command embed is an xDS server with a source of its own: an inventory that is polled over HTTP.
//
//	go run ./examples/embed -inventory http://127.0.0.1:7000/servers.json
//	muster run --gateway edge
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/xds"
)

func main() {
	var xdsAddr, gatewayAddr netip.AddrPort
	url := flag.String("inventory", "", "the `URL` of the inventory")
	flag.TextVar(&xdsAddr, "xds-addr", netip.MustParseAddrPort("127.0.0.1:18000"), "where proxies connect; they are not authenticated")
	flag.TextVar(&gatewayAddr, "gateway-addr", netip.MustParseAddrPort("127.0.0.1:8080"), "where the fleet edge listens")
	flag.Parse()
	if err := serve(*url, xdsAddr, gatewayAddr); err != nil {
		log.Fatal(err)
	}
}

func serve(url string, xdsAddr, gatewayAddr netip.AddrPort) error {
	if url == "" {
		return errors.New("-inventory is required")
	}
	logger, err := zap.NewProduction()
	if err != nil {
		return err
	}
	watcher, err := watch.New(watch.Options{
		Sources: []catalog.Source{inventory{url: url, interval: time.Second}},
		Rules:   watch.Rules{AllowLoopback: xdsAddr.Addr().IsLoopback(), Reserved: []netip.AddrPort{xdsAddr}},
		Logger:  logger,
	})
	if err != nil {
		return err
	}
	server, err := xds.NewServer(xds.Options{
		Gateways: []xds.Gateway{{Name: "edge", Default: true, Listeners: []xds.GatewayListener{{Name: "web", Address: gatewayAddr}}}},
		Logger:   logger,
	})
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", xdsAddr.String())
	if err != nil {
		return err
	}
	running.Go(func() { watcher.Run(ctx, server.Apply) })
	return server.Serve(ctx, listener)
}
