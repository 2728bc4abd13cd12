package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/internal/text/shell"
	"github.com/muster/muster/internal/wakeup"
)

const (
	startTimeout  = time.Minute
	updateTimeout = 3 * time.Second
	pollInterval  = 50 * time.Millisecond
)

// guide sends a few requests at the start and after each edit, and says what it sees.
type guide struct {
	*backends
	out     io.Writer
	config  *config.Config
	server  *server.Server
	changed chan struct{}
}

// noteChange tells the guide that the server has applied a change. It never blocks.
func (g *guide) noteChange() { wakeup.Signal(g.changed) }

func (g *guide) say(lines ...string) {
	_, _ = io.WriteString(g.out, strings.Join(lines, "\n")+"\n")
}

// run shows the first requests and, unless once is set, goes on until ctx ends.
func (g *guide) run(ctx context.Context, once bool) error {
	g.say("Starting Muster, some sample backends, and two Envoys: a gateway, and a sidecar for web-1.")
	if !g.awaitProxies(ctx, startTimeout) {
		return errors.New("the Envoys did not come up; run again with --log-level info to see why")
	}
	<-g.changed
	allAnswered := g.showRequests(ctx)
	if !allAnswered {
		return errors.New("not every request was answered")
	}
	if once {
		return nil
	}
	g.say("",
		"The catalog is "+g.config.Files[0],
		"Try an edit: remove the # before api-3, save, and it gets requests too.",
		"",
		fmt.Sprintf("The web page is at http://%s/", g.config.AdminAddr),
		"The demo keeps sending about ten requests a second, and the page shows them.",
		"Try an incident: remove the # before api-faulty, which fails some of its requests, and see the page name it.",
		"",
		"In another terminal:",
		fmt.Sprintf("  curl -H 'Host: web.test' %s", url(g.gateway)),
		g.command("status"), g.command("top"), g.command("explain", "http://api.test/"), g.command("drain", "--instance", "api-faulty"),
		"",
		"Press Ctrl-C to stop.")
	var visitors sync.WaitGroup
	defer visitors.Wait()
	visitors.Go(func() { g.sendVisitors(ctx) })
	g.followEdits(ctx)
	return nil
}

// command returns the line that suggests one of Muster's commands.
func (g *guide) command(args ...string) string {
	return "  " + shell.Words(slices.Concat(os.Args[:1], args, []string{"--admin-addr", g.config.AdminAddr.String()})...)
}

// followEdits shows the requests again after each change to the catalog, and each new problem once.
func (g *guide) followEdits(ctx context.Context) {
	var shown []catalog.Problem
	for {
		select {
		case <-g.changed:
			g.say("", "The catalog changed.")
			g.awaitProxies(ctx, updateTimeout)
			g.showRequests(ctx)
		case <-time.After(10 * pollInterval):
		case <-ctx.Done():
			return
		}
		problems := g.server.Problems()
		for _, problem := range problems {
			if !slices.Contains(shown, problem) {
				g.say("", fmt.Sprintf("Problem with %s: %s", problem.Subject, problem.Cause), "Fix: "+problem.Fix)
			}
		}
		shown = problems
	}
}

// awaitProxies waits until both Envoys have taken their configuration and listen.
func (g *guide) awaitProxies(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		if !wakeup.Sleep(ctx, pollInterval) {
			return false
		}
		status, _ := g.server.Status(ctx) // A server's own status cannot fail.
		behind := slices.ContainsFunc(status.Proxies, func(p admin.Proxy) bool { return p.State != "synced" })
		if len(status.Proxies) == 2 && !behind && listens(ctx, g.gateway) && listens(ctx, g.upstream) {
			return true
		}
	}
}

func listens(ctx context.Context, address netip.AddrPort) bool {
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	return err == nil && connection.Close() == nil
}

// showRequests sends requests through the gateway, the sidecar and both, and prints the answers.
func (g *guide) showRequests(ctx context.Context) (allAnswered bool) {
	allAnswered = true
	for _, path := range []struct {
		title, host string
		address     netip.AddrPort
		count       int
	}{
		{"Through the gateway, for api.test", "api.test", g.gateway, 3},
		{"Through web-1's sidecar", "", g.upstream, 3},
		{"Through both, for web.test", "web.test", g.gateway, 1},
	} {
		g.say("", path.title+":")
		for range path.count {
			status, body, err := get(ctx, path.address, path.host)
			outcome := fmt.Sprintf("%d %s", status, body)
			if err != nil {
				outcome = err.Error()
			}
			g.say(fmt.Sprintf("  GET %s -> %s", url(path.address), outcome))
			allAnswered = allAnswered && status == http.StatusOK
		}
	}
	return allAnswered
}
