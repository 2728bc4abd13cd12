package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/e2e/internal/rig"
)

// eitherSign is for a new cluster, which has other IDs and a lower index. Either may show first.
const eitherSign = " "

// signLog is the sink of a source that runs in the test's own process.
type signLog struct {
	mu       sync.Mutex
	services map[string]bool
	signs    []string
}

func logSigns(t *testing.T, source catalog.Source) *signLog {
	t.Helper()
	log := &signLog{services: map[string]bool{}}
	var watching sync.WaitGroup
	watching.Go(func() { source.Watch(t.Context(), log) })
	t.Cleanup(watching.Wait)
	return log
}

func (l *signLog) Fail(error) {}

func (l *signLog) Update(update catalog.Update) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, service := range update.Services {
		l.services[service.Name.Name] = true
	}
	for _, name := range update.Removed {
		delete(l.services, name.Name)
	}
	if update.Suspect != "" {
		l.signs = append(l.signs, update.Suspect)
	}
}

// expect waits for these services, and wants one suspect update with this sign since the last call, or none.
func (l *signLog) expect(t *testing.T, services, sign string) {
	t.Helper()
	var signs []string
	rig.Await(t, "the services "+services, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if got := strings.Join(slices.Sorted(maps.Keys(l.services)), " "); got != services {
			return fmt.Errorf("they are %q", got)
		}
		signs, l.signs = l.signs, nil
		return nil
	})
	if sign == "" && signs != nil || sign != "" && (len(signs) != 1 || !strings.Contains(signs[0], sign)) {
		t.Fatalf("on the way to %q the signs were %q, want %q", services, signs, sign)
	}
}

func TestConsulMarksOnlyLossesThatMayBeFalse(t *testing.T) {
	t.Parallel()
	agent := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	const neverSecret = `service "secret" { policy = "deny" }` + "\n"
	token := agent.NewToken(t, "muster", readServices+readNodes+readAgents+neverSecret)
	put := func(node, id, name string) {
		agent.Put(t, api.Node{Node: node, Address: "127.0.0.1"}, api.AgentService{ID: id, Service: name, Port: 1})
	}
	// The agent writes its node once, soon after its start. After a restore, that would raise the index again.
	rig.Await(t, "the agent to register its node", func() error {
		nodes, _, err := agent.API.Catalog().Nodes(nil)
		if err == nil && len(nodes[0].TaggedAddresses) == 0 {
			err = errors.New("it has no tagged addresses yet")
		}
		return err
	})
	put("n1", "a", "a")
	put("n1", "secret", "secret")
	snapshot, _, err := agent.API.Snapshot().Save(nil)
	rig.Check(t, err)
	saved, err := io.ReadAll(snapshot)
	rig.Check(t, err)
	put("n2", "b", "b")
	source, err := consul.New(consul.Options{Address: agent.Addr, Token: token.SecretID})
	rig.Check(t, err)
	log := logSigns(t, source)
	log.expect(t, "a b consul", "")

	put("n2", "b", "renamed")
	log.expect(t, "a consul renamed", "")
	_, err = agent.API.Catalog().Deregister(&api.CatalogDeregistration{Node: "n2"}, nil)
	rig.Check(t, err)
	log.expect(t, "a consul", "")

	put("n2", "c", "c")
	log.expect(t, "a c consul", "")
	rig.Check(t, agent.API.Snapshot().Restore(nil, bytes.NewReader(saved)))
	log.expect(t, "a consul", "index has fallen")

	_, _, err = agent.API.ACL().PolicyUpdate(&api.ACLPolicy{ID: token.Policies[0].ID, Name: "muster", Rules: readNodes}, nil)
	rig.Check(t, err)
	// A loss of rights wakes no query.
	put("n1", "d", "d")
	log.expect(t, "", "lost the right")
}

const lastingJob = `job "web" {
  group "g" {
    service {
      name     = "web"
      provider = "nomad"
    }
    task "t" {
      driver = "mock_driver"
      config { run_for = "1h" }
    }
  }
}`

func TestTheNextNomadAddressIsUsedAndAnEmptyClusterThereIsSuspect(t *testing.T) {
	t.Parallel()
	first, second := rig.StartNomad(t, rig.NomadOptions{}), rig.StartNomad(t, rig.NomadOptions{})
	// The rig stops an agent's jobs at the end, so it is the way to it that goes.
	way := httptest.NewServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: first.Addr}))
	t.Cleanup(way.Close)
	source, err := nomad.New(nomad.Options{Address: strings.Join([]string{rig.Local(rig.FreePort(t)), way.URL, second.Addr}, ",")})
	rig.Check(t, err)
	log := logSigns(t, source)
	first.Run(t, lastingJob, "")
	log.expect(t, "web", "")
	rig.Check(t, way.Config.Close())
	log.expect(t, "", eitherSign)
}

func TestConsulThatComesBackEmptyIsSuspect(t *testing.T) {
	t.Parallel()
	agent := rig.StartConsul(t, rig.ConsulOptions{})
	source, err := consul.New(consul.Options{Address: rig.Local(rig.FreePort(t)) + "," + agent.Addr})
	rig.Check(t, err)
	log := logSigns(t, source)
	agent.RegisterBackend(t, "api", rig.StartBackend(t, "api-1"))
	log.expect(t, "api consul", "")
	agent.Kill()
	agent.Start(t)
	log.expect(t, "consul", eitherSign)
}
