package filters

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/testutil/manualtest"
)

// A change of this list changes the listeners of every gateway, which then drain once at the upgrade.
func TestTheChain(t *testing.T) {
	want := []string{
		"skip_access_log", "error_page",
		"lookalikes",
		"denied_escapes", "allowed_hosts", "allowed_forwarded_hosts", "denied_loop",
		"addresses", "forwarded_for",
		"path", "path_rewrite",
		"url", "url_rewrite", "redirect",
		"rate_limit_of_route", "rate_limit",
		"cors",
		"error_page_before_auth",
		"jwt",
		"require_header", // Only in this package's tests.
		"basic_auth",
		"auth",
		"rate_limit_after_auth_of_route", "rate_limit_after_auth",
		"error_page_after_auth",
		"body_limit", "response_limit", "grpc_web",
		"compress_unmark", "compress", "compress_br", "compress_zstd", "compress_exempt",
		"sticky",
	}
	var got []string
	for _, filter := range Chain() {
		got = append(got, filter.GetName())
		if !filter.GetDisabled() {
			t.Errorf("%s is on for every route", filter.GetName())
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the chain differs (-want +got):\n%s", diff)
	}
}

// actions are the steps that are no filter. Unfold or package routetable gives each its form.
var actions = []routing.Step{
	routing.Use{}, routing.Refuse{}, routing.Respond{}, routing.Vacant{}, routing.Redirect{}, routing.RedirectScheme{},
	routing.StripPrefix{}, routing.StripRegex{}, routing.AddPrefix{}, routing.ReplacePath{}, routing.ReplaceRegex{},
	routing.RewriteHost{}, routing.SetHeader{}, routing.AddHeader{},
	routing.LimitConcurrency{}, routing.Retry{}, routing.HashOn{}, routing.Timeout{},
}

// stepTypes finds every type of the product that has the method of routing.Step, as PACKAGE.TYPE.
func stepTypes(t *testing.T) (names []string) {
	t.Helper()
	root := manualtest.Path(".")
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, declaration := range file.Decls {
			if f, isFunc := declaration.(*ast.FuncDecl); isFunc && f.Recv != nil && f.Name.Name == "ValidateStep" {
				names = append(names, file.Name.Name+"."+types.ExprString(f.Recv.List[0].Type))
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func TestEveryStepHasAnEntry(t *testing.T) {
	var entries []string
	for step := range forms {
		if step != reflect.TypeFor[requireHeader]() {
			entries = append(entries, step.String())
		}
	}
	for _, step := range actions {
		entries = append(entries, reflect.TypeOf(step).String())
		if err := routing.CheckRegistered(step); err != nil {
			t.Error(err)
		}
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(stepTypes(t))), slices.Sorted(slices.Values(entries))); diff != "" {
		t.Errorf("each step needs an entry in this package, or one in routing's actions.go and this test's list (-steps +entries):\n%s", diff)
	}
}

// forgotten is a step that nobody has registered.
type forgotten struct{}

func (forgotten) ValidateStep() error { return nil }

// formless is a guard that has a kind, and no filter.
type formless struct{ forgotten }

// numberPanic is what came of giving a guard a key for which 0 would mean no key. That can be tried only before any key is read.
var numberPanic any

func init() {
	routing.Register(routing.Kind[formless]{Name: "a guard with no form", Stage: routing.AuthStage, Role: routing.Guard})
	defer func() { numberPanic = recover() }()
	routespec.Register("number", func(uint32, routespec.Scope) (formless, error) { return formless{}, nil })
}

func TestAGuardsKeyCannotBeAPlainNumber(t *testing.T) {
	if said, _ := numberPanic.(string); !strings.Contains(said, "needs a pointer") {
		t.Errorf("registering it gave %v", numberPanic)
	}
}

func TestAStepWithNoEntryIsNeverServed(t *testing.T) {
	steps := []routing.Step{routing.Compress{}, forgotten{}}
	if !routing.Guards(steps, nil) || !routing.Narrows(nil, steps) {
		t.Error("it does not count as an access rule")
	}
	for what, err := range map[string]error{
		"ValidateSteps":           routing.ValidateSteps(steps...),
		"CheckTogether":           routing.CheckTogether(steps, false),
		"Configure":               Configure(&routev3.Route{}, steps, Context{}),
		"Configure, with no form": Configure(&routev3.Route{}, []routing.Step{formless{}}, Context{}),
	} {
		if err == nil || !strings.Contains(err.Error(), "filters.fo") {
			t.Errorf("%s: %v, want an error that names the step", what, err)
		}
	}
}

func TestSettingsForAFilterOutsideTheChainFail(t *testing.T) {
	r := &route{envoy: &routev3.Route{}}
	r.enable("corse", &corsv3.CorsPolicy{})
	if r.err == nil {
		t.Error("Envoy would ignore them, and nothing says so")
	}
}

func TestSettingsThatAScriptCannotBeGivenFail(t *testing.T) {
	r := &route{envoy: &routev3.Route{}}
	r.enableScript(authFilter, table{"request_headers": []string{"cookie"}})
	if r.err == nil {
		t.Error("the script would run without its settings, and nothing says so")
	}
}

func TestAnIncompleteEntryStopsTheProgram(t *testing.T) {
	type entry struct {
		routing.Kind[forgotten]
		configure func(*route, []forgotten)
	}
	whole := entry{
		Kind: routing.Kind[forgotten]{
			Name: "it", Stage: routing.AuthStage, Role: routing.Guard,
			Describe: func(forgotten) string { return "" },
			Predict:  func(forgotten, routing.Request) routing.Prediction { return routing.Prediction{} },
		},
		configure: func(*route, []forgotten) {},
	}
	for lack, remove := range map[string]func(*entry){
		"name":        func(e *entry) { e.Name = "" },
		"stage":       func(e *entry) { e.Stage = 0 },
		"role":        func(e *entry) { e.Role = 0 },
		"description": func(e *entry) { e.Describe = nil },
		"prediction":  func(e *entry) { e.Predict = nil },
		"form":        func(e *entry) { e.configure = nil },
	} {
		t.Run(lack, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("it was registered")
				}
			}()
			e := whole
			remove(&e)
			register(e.Kind, e.configure)
		})
	}
}

func TestAKeyThatComesTooLateStopsTheProgram(t *testing.T) {
	routespec.Keys()
	defer func() {
		if recover() == nil {
			t.Error("it was registered, though the tags have been read without it")
		}
	}()
	routespec.Register("late", func(bool, routespec.Scope) (formless, error) { return formless{}, nil })
}
