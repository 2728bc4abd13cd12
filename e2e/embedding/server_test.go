package embedding_test

import (
	"errors"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/xds"
)

func TestAStreamBeyondTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	edge, _ := newEdge(t)
	p := start(t, catalogOf(t), watch.Rules{}, xds.Options{Gateways: []xds.Gateway{edge}, Streams: xds.StreamLimits{MaxStreams: 1}})
	p.envoys.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	p.envoys.StartEnvoy(t, rig.Delta, "--gateway", "edge")
	rig.Await(t, "a refusal", func() error {
		if p.metric(t, "muster_xds_refusals_total") == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	if proxies := p.Proxies(); len(proxies) != 1 {
		t.Errorf("the proxies are %+v", proxies)
	}
}

func TestRulesThatAreReloadedComeInOneChangeWithTheCatalogFile(t *testing.T) {
	t.Parallel()
	path := rig.WriteFile(t, "catalog.yaml", "services: []")
	source, err := file.New(file.Options{Path: path})
	rig.Check(t, err)
	edge, _ := newEdge(t)
	edge.Dialects = []string{"fabio"}
	var watcher *watch.Watcher
	watcher, err = watch.New(watch.Options{Sources: []catalog.Source{source}, ReloadRules: func() {
		if err := watcher.SetRules(watch.Rules{Gateways: []xds.Gateway{edge}, AllowLoopback: true}); err != nil {
			t.Error(err)
		}
	}})
	rig.Check(t, err)
	server, err := xds.NewServer(xds.Options{})
	rig.Check(t, err)
	changes := make(chan watch.Change, 10)
	go watcher.Run(t.Context(), func(change watch.Change) { changes <- change })
	server.Apply(<-changes)

	rig.Rewrite(t, path, "services: ["+service("api", 1, "urlprefix-api.test/")+"]")
	server.Apply(<-changes)
	resources, err := server.Render(catalog.ProxyIdentity{Gateway: "edge"})
	rig.Check(t, err)
	if len(resources.Endpoints) != 1 {
		t.Errorf("after one change, the gateway has the endpoints %v", resources.Endpoints)
	}
}
