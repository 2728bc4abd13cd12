// Package page is the web page on the admin port. The server renders every view, so that the size of
// an answer does not grow with the catalog; a small script fetches the view again and patches it in.
package page

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/text/controls"
)

// The style and the script are part of each answer, so the page needs no route that is open without a token.
var (
	//go:embed assets/page.css
	style string
	//go:embed assets/patch.js
	patchScript string
	//go:embed assets/map.js
	mapScript string
	//go:embed assets/history.js
	historyScript string
	//go:embed assets/page.js
	pageScript string
	script     = patchScript + mapScript + historyScript + pageScript

	//go:embed templates
	templateFiles embed.FS
)

// templates are parsed on first use, so that only serve pays for them.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(functions).ParseFS(templateFiles, "templates/*.html"))
})

var contentSecurityPolicy = fmt.Sprintf("default-src 'none'; script-src %s; style-src %s; img-src data:; connect-src 'self'; "+
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'", hashSource(script), hashSource(style))

// hashSource returns the source expression by which a Content-Security-Policy allows an inline text.
func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Inspector is what the page asks of the server beyond its catalog.
type Inspector interface {
	Status(ctx context.Context) (admin.Status, error)
	Routes(ctx context.Context) ([]explain.Route, error)
	Explain(ctx context.Context, question explain.Question) (*explain.Answer, error)
	Survey() explain.Survey
	RoutesFor(ctx context.Context, host string) ([]explain.Route, error)
	Reports() *explain.Reports
	Traffic(ctx context.Context, query traffic.Query) (admin.Traffic, error)
}

// Page answers GET /. The query chooses the view, so every link is relative and survives a proxy's prefix.
type Page struct {
	inspector Inspector
	catalog   *merged.Catalog
	journal   *journal.Journal
	snapshots briefCache[*snapshot]
	histories briefCache[*histories]
}

// New returns the page of a server.
func New(inspector Inspector, catalog *merged.Catalog, journal *journal.Journal) *Page {
	return &Page{inspector: inspector, catalog: catalog, journal: journal}
}

// visit is one request for a view. Its exported fields and methods are for the templates.
type visit struct {
	*snapshot
	view
	Commands commands
	ctx      context.Context
	page     *Page
	query    url.Values
}

// Param returns a parameter of the query.
func (v *visit) Param(name string) string { return v.query.Get(name) }

// With links to this view's first page, with one parameter changed.
func (v *visit) With(name, value string) string {
	query := maps.Clone(v.query)
	query.Del("page")
	query.Set(name, value)
	if value == "" {
		query.Del(name)
	}
	return "?" + query.Encode()
}

// view is one of the page's screens. It has a template of its name, which calls the methods of [visit] that it needs.
type view struct {
	View, Title string
	// Section is the view that the menu marks.
	Section string
}

var views = []view{
	{"overview", "Overview", "overview"},
	{"services", "Services", "services"},
	{"service", "Service", "services"},
	{"instances", "Instances", "instances"},
	{"routes", "Routes", "routes"},
	{"proxies", "Proxies", "proxies"},
	{"problems", "Problems", "problems"},
	{"failures", "Failed requests", "failures"},
	{"map", "Who calls whom", "map"},
	{"calls", "Calls", "map"},
	{"explain", "Explain", "explain"},
	{"overrides", "Overrides", "overrides"},
	{"changes", "Recent changes", "changes"},
	{"search", "Search", ""},
}

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The snapshot is for every visitor, so it is not given up when this one leaves.
	current, err := p.snapshots.get(snapshotLifetime, func() (*snapshot, error) { return p.takeSnapshot(context.WithoutCancel(r.Context())) })
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	v := &visit{snapshot: current, Commands: commandsFor(r), ctx: r.Context(), page: p, query: r.URL.Query()}
	name, code := cmp.Or(v.Param("view"), "overview"), http.StatusNotFound
	v.view = view{View: "unknown", Title: "No such view"}
	if i := slices.IndexFunc(views, func(known view) bool { return known.View == name }); i >= 0 {
		v.view, code = views[i], http.StatusOK
	}
	if v.View == "service" {
		v.Title = v.Param("name")
	}
	v.completeURL()
	write(w, code, document{Visit: v}, v.View)
}

// SignIn serves the form that asks for the token. It shows nothing of the server.
func SignIn(w http.ResponseWriter, _ *http.Request) {
	write(w, http.StatusUnauthorized, document{}, "sign-in")
}

// document is the data of the template that surrounds every view.
type document struct {
	// Visit is nil before the token is given.
	Visit  *visit
	Main   template.HTML
	Style  template.CSS
	Script template.JS
}

// write renders a view within the document, and sends it.
func write(w http.ResponseWriter, code int, d document, view string) {
	var main, whole bytes.Buffer
	err := templates().ExecuteTemplate(&main, view, d.Visit)
	if err == nil {
		//nolint:gosec // The view was just escaped, and the other two are ours.
		d.Main, d.Style, d.Script = template.HTML(main.String()), template.CSS(style), template.JS(script)
		err = templates().ExecuteTemplate(&whole, "document", d)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	_, _ = w.Write(controls.Escape(whole.Bytes())) // The visitor may have gone.
}

// functions are those that the templates can call.
var functions = template.FuncMap{
	"link":           link,
	"number":         number,
	"plural":         plural,
	"ago":            func(t time.Time) string { return roughDuration(time.Since(t)) + " ago" },
	"stamp":          func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"percent":        func(part, whole int) string { return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(whole, 1))) },
	"join":           strings.Join,
	"originOf":       originOf,
	"key":            key,
	"tones":          func() []tone { return []tone{good, idle, warn, bad} },
	"severityTone":   severityTone,
	"leftOut":        func(count int) int { return max(0, count-pageSize) },
	"firstNames":     capped[string],
	"firstProblems":  capped[catalog.Problem],
	"firstInstances": capped[explain.Instance],
	"firstRoutes":    capped[explain.Route],
	"explainedState": explainedState,
	"number64":       func(n uint64) string { return humanize.Commaf(float64(n)) },
	"firstTags":      firstTags,
	"firstCallers":   capped[explain.Caller],
}

// capped returns at most one page of a list. It is for the lists of an explanation, which has no further pages.
func capped[T any](all []T) []T { return all[:min(pageSize, len(all))] }

// firstTags returns the tags that a row has room for. Those that match the search come first.
func firstTags(query string, tags []string) []string {
	const room = 4
	words := strings.Fields(strings.ToLower(query))
	matches := func(tag string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ToLower(tag), word) })
	}
	shown := lists.Filter(tags, matches)
	shown = append(shown, lists.Filter(tags, func(tag string) bool { return !matches(tag) && !isForProxies(tag) })...)
	return shown[:min(room, len(shown))]
}

// key returns the short name by which the script tells an element from its siblings, from one answer to the next.
func key(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

// link returns the relative URL of a view. The parameters are names and values in turn, and those with no value are left
// out.
func link(view string, parameters ...string) string {
	parts := []string{"?view=" + view}
	for pair := range slices.Chunk(parameters, 2) {
		if pair[1] != "" {
			parts = append(parts, pair[0]+"="+url.QueryEscape(pair[1]))
		}
	}
	return strings.Join(parts, "&")
}

// number writes a count with commas between its thousands.
func number(n int) string { return humanize.Comma(int64(n)) }

func plural(count int, noun string) string { return english.Plural(count, noun, "") }

// roughDuration writes a duration in its largest useful unit.
func roughDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", max(d, 0)/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/day)
}
