package xds_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/xds"
)

// A program that serves a catalog file to its proxies.
func Example() {
	if err := serve(context.Background(), "testdata/sidecar-tcp.yaml"); err != nil {
		log.Fatal(err)
	}
	// Output: upstream:127.0.0.1:5432
}

func serve(ctx context.Context, path string) error {
	source, err := file.New(file.Options{Path: path})
	if err != nil {
		return err
	}
	watcher, err := watch.New(watch.Options{Sources: []catalog.Source{source}})
	if err != nil {
		return err
	}
	server, err := xds.NewServer(xds.Options{})
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { watcher.Run(ctx, server.Apply) })
	running.Go(func() {
		if err := server.Serve(ctx, listener); err != nil {
			log.Print(err)
		}
	})

	// A real program would now wait for ctx. This one shows what a sidecar is sent, and stops.
	<-server.Ready()
	resources, err := server.Render(catalog.ProxyIdentity{SidecarFor: "web"})
	if err != nil {
		return err
	}
	fmt.Println(resources.Listeners[0].GetName())
	return nil
}
