//go:build release

package release

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/manualtest"
	"github.com/muster/muster/internal/testutil/marathontest"
)

const (
	gettingStarted = "docs/guides/getting-started.md"
	gatewayGuide   = "docs/guides/gateway.md"
)

// reader does what a page says, in an empty folder, with the test's ports in place of the page's.
type reader struct {
	programs map[string]rig.Command
	// changes are pairs of an old text and a new one.
	changes []string
	admin   string
	backend *rig.Backend
}

func newReader(t *testing.T, muster string) *reader {
	t.Helper()
	t.Chdir(t.TempDir())
	r := &reader{admin: rig.Local(rig.FreePort(t)), backend: rig.StartBackend(t, "api")}
	r.changes = []string{"127.0.0.1:8080", rig.Local(rig.FreePort(t)), "9000", strconv.Itoa(r.backend.Port), "9191", strconv.Itoa(rig.FreePort(t))}
	r.programs = map[string]rig.Command{
		"muster": {Path: muster, Env: []string{
			"MUSTER_XDS_ADDR=" + rig.Local(rig.FreePort(t)), "MUSTER_ADMIN_ADDR=" + r.admin, "MUSTER_ENVOY=" + rig.Program("envoy"), "MUSTER_DRAIN_TIME=0s",
		}},
		"curl": {Path: "curl", Args: []string{"--fail", "--noproxy", "*"}},
	}
	return r
}

func section(t *testing.T, page, anchor string) []manualtest.Block {
	t.Helper()
	blocks := slices.DeleteFunc(manualtest.Read(t, page).Blocks, func(b manualtest.Block) bool { return b.Section != anchor })
	if len(blocks) == 0 {
		t.Fatalf("%s has no example under #%s", page, anchor)
	}
	return blocks
}

func (r *reader) follow(t *testing.T, page, anchor string) {
	t.Helper()
	for _, block := range section(t, page, anchor) {
		block.Text = strings.NewReplacer(r.changes...).Replace(block.Text)
		switch block.Language {
		case "yaml", "hcl":
			// Its first line is a comment with its name.
			rig.Check(t, os.WriteFile(strings.Fields(block.Text)[1], []byte(block.Text), 0o600))
		case "sh", "console":
			for _, command := range block.Commands(t) {
				r.enter(t, command)
			}
		}
	}
}

// enter repeats a command until it succeeds, as what was started before it may not be up yet.
func (r *reader) enter(t *testing.T, typed manualtest.Command) {
	t.Helper()
	command, known := r.programs[typed.Words[0]]
	if !known {
		t.Fatalf("the test has no %s to run", typed.Words[0])
	}
	if command.Args = slices.Concat(command.Args, typed.Words[1:]); typed.Background {
		command.Start(t)
		return
	}
	rig.Await(t, command.String(), func() error {
		if result := command.Run(t); result.Code != 0 {
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
}

func (r *reader) expectProxies(t *testing.T, count int) {
	t.Helper()
	server := &rig.Server{AdminAddr: r.admin}
	server.AwaitSynced(t, count)
	server.AwaitNoProblems(t)
}

func withConsul(t *testing.T, r *reader) {
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	r.changes = append(r.changes, "127.0.0.1:8500", consul.Addr)
	r.programs["consul"] = rig.Command{Path: rig.Program("consul")}.With("CONSUL_HTTP_ADDR=" + consul.Addr)
}

// catalogs start what each section of the gateway guide takes for granted.
var catalogs = map[string]func(*testing.T, *reader){
	"consul": withConsul,
	"nomad": func(t *testing.T, r *reader) {
		nomad := rig.StartNomad(t, rig.NomadOptions{})
		r.changes = append(r.changes, "127.0.0.1:4646", nomad.Addr)
		r.programs["nomad"] = nomad.Command()
	},
	"marathon": func(t *testing.T, r *reader) {
		marathon := marathontest.Start(t, marathontest.Options{})
		app := rig.Decode[marathontest.App](t, section(t, gatewayGuide, "marathon")[0].Text)
		app.Tasks = []marathontest.Task{{ID: "api-1", Host: r.backend.IP, Ports: []int{r.backend.Port}}}
		marathon.SetApps(app)
		r.changes = append(r.changes, "http://marathon.example:8080", marathon.URL)
	},
}

// followGuide follows the section that starts the server, and then the one that sends a request.
func followGuide(t *testing.T, r *reader, page, start string) {
	t.Helper()
	r.follow(t, page, start)
	r.follow(t, page, "send-a-request")
	r.expectProxies(t, 1)
}

func followREADME(t *testing.T, muster string) {
	t.Helper()
	r := newReader(t, muster)
	withConsul(t, r)
	r.follow(t, "README.md", "with-your-own-services")
	r.expectProxies(t, 2)
}
